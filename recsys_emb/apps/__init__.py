"""The command, the server, the report and the plots. They only call the library and show its results."""
