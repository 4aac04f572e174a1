from recsys_emb.apps.cli import main

if __name__ == "__main__":
    main()
