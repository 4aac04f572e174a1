import inspect
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path

import pandas as pd
import pytest

import recsys_emb
from recsys_emb import Recommender, RecsysError, evaluate
from recsys_emb.apps.cli import commands

COMMAND = [sys.executable, "-m", "recsys_emb"]


@pytest.fixture(scope="module")
def files(clubs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    clubs.to_csv(folder / "clubs.csv", index=False)
    names = [f"=[bold]\x1b[2J作品{item}" for item in range(40)]
    pd.DataFrame({"item_id": range(40), "name": names}).to_csv(folder / "names.csv", index=False)
    line = "fit clubs.csv -o a.model --method als --dim 8 --epochs 4 --penalty 9 --confidence 9 --items names.csv"
    with chdir(folder), redirect_stdout(io.StringIO()) as out:
        assert commands.run(line.split()) == 0 and out.getvalue() == ""
    return folder


@pytest.fixture
def run(command, files, tmp_path):
    """Runs a command line in a folder that holds clubs.csv, names.csv and their model, a.model."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    return command


def table(result):
    return pd.read_csv(io.StringIO(result.out), dtype={"score": "float32"})


def test_a_pipe_gets_formulas_as_text_as_a_file_does(run, tmp_path):
    for line in ("recommend a.model 1", "recommend a.model --basket 1", "similar a.model 1"):
        run(f"{line} -o lists.csv")
        assert run(line).out == (tmp_path / "lists.csv").read_text("utf-8")
        assert table(run(line))["name"].str.startswith("'=").all()


def test_a_raw_pipe_gets_what_the_library_gives(run):
    model = Recommender.load("a.model")
    assert table(run("recommend a.model --repeats --raw")).equals(model.recommend(repeats=True))
    # A few lists are made by torch alone, which rounds the last digit in its own way.
    pd.testing.assert_frame_equal(table(run("recommend a.model 2 1 -k 3 --raw")), model.recommend([2, 1], k=3))
    pd.testing.assert_frame_equal(
        table(run("recommend a.model --basket 1 --basket 2 --raw")), model.recommend_for([1, 2]), atol=1e-6
    )
    assert table(run("similar a.model 5 6 -k 2 --raw")).equals(model.similar_items([5, 6], k=2))


@pytest.mark.parametrize(("line", "absent"), [("info a.model", "torch"), ("recommend a.model 1", "numba")])
def test_a_quick_command_leaves_a_slow_import_alone(run, line, absent):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "recsys_emb", *line.split()], capture_output=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.decode().splitlines()}
    assert done.stdout.decode() == run(line).out and "pandas" in imported and absent not in imported


def test_info_is_the_summary_and_refuses_a_damaged_file(run):
    summary = Recommender.load("a.model").summary()
    assert run("info a.model").out == f"{summary}\n"
    assert json.loads(run("info a.model --json").out) == json.loads(json.dumps(summary.to_dict()))
    whole = Path("a.model").read_bytes()
    Path("a.model").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert "damaged" in run("info a.model", status=2).err


def test_a_terminal_gets_a_table_in_which_text_stays_text(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = run("recommend a.model 1 -k 1").out
    assert r"=[bold]\x1b[2J作品" in out and "\x1b[2J" not in out and "," not in out


@pytest.mark.parametrize("only", ["31\n32\n33\n", "item_id\r\n31\r\n32\r\n33", "stock,item_id\n5,31\n5,32\n5,33\n"])
@pytest.mark.parametrize(("exclude", "rows"), [("31\n", 4), ("0,31\n", 5), ("item,user\n31,0\n", 5), ("", 6)])
def test_filters_from_files(run, write, only, exclude, rows):
    write(only, "only.csv"), write(exclude, "exclude.csv")
    lists = table(run("recommend a.model 0 1 --only only.csv --exclude exclude.csv"))
    assert len(lists) == rows and set(lists.item_id) <= {31, 32, 33}


def test_results_go_to_a_file_by_its_extension(run):
    assert run("recommend a.model -o lists.parquet").out == ""
    assert pd.read_parquet("lists.parquet").equals(Recommender.load("a.model").recommend())
    for flag, start in (("", "'="), ("--raw", "=")):
        run(f"recommend a.model -o lists.csv {flag}")
        assert pd.read_csv("lists.csv")["name"].str.startswith(start).all()


def test_info_and_the_flags_that_choose_columns(run, write):
    write("a;b;score\n1;2;3\n", "odd.csv")
    run("fit odd.csv -o b.model --method popular --user b --item 0 --rating none")
    assert json.loads(run("info b.model --json").out)["data"]["columns"] == {"user": "b", "item": "a"}
    assert "840 read, 840 kept" in (out := run("info a.model").out) and "dim=8" in out and "epochs=4" in out


def test_evaluate_gives_the_librarys_figures_and_ends_with_its_verdict(run):
    model = Recommender("neighbours", effort="quick", seed=5)
    expected = evaluate("clubs.csv", model=model, k=3, holdout=0.3, seed=5)
    line = "evaluate clubs.csv --method neighbours --effort quick -k 3 --holdout 0.3 --seed 5"
    assert run(line).out.splitlines()[-1] == expected.verdict
    assert json.loads(run(f"{line} --json").out) == expected.to_dict()


def test_evaluate_takes_every_flag_of_fit():
    fit, evaluate = (set(inspect.signature(each).parameters) for each in (commands.fit, commands.evaluate))
    assert fit - evaluate == {"output", "checkpoint", "align_to", "like"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv -o b.model", "absent.csv: there is no such file"),
        ("fit absent/*.csv -o b.model", "no such file"),
        ("fit empty.csv -o b.model", "no rows"),
        ("fit a.model -o b.model", "a.model"),
        ("fit clubs.csv -o b.model --user who", "no column 'who'"),
        ("fit clubs.csv -o b.model --method svd", "Unknown method 'svd'"),
        ("fit clubs.csv -o b.model --checkpoint b.model", "a name of its own"),
        ("fit clubs.csv -o b.model --checkpoint clubs.csv", "it is a file"),
        ("fit clubs.csv -o b.model --device cuda:99", "not available"),
        ("fit clubs.csv -o absent/b.model", "no folder absent"),
        ("fit clubs.csv -o ./clubs.csv", "also an input"),
        ("fit clubs.csv", "-o"),
        ("recommend a.model 1 -k 0", "k must be"),
        ("recommend a.model 1 -k ten", "'-k'"),
        ("recommend a.model 1 2 --basket 2", "one user"),
        ("recommend a.model nobody --unknown raise", "Unknown user 'nobody'"),
        ("recommend a.model -o lists.doc", ".parquet"),
        ("recommend clubs.csv", "not a recsys_emb model"),
        ("similar a.model 999", "Unknown item '999'"),
        ("info cut.model", "damaged"),
        ("fit clubs.csv -o b.model --effort high", "Unknown effort 'high'"),
        ("evaluate clubs.csv --split date", "needs times"),
        ("evaluate clubs.csv --holdout soon", "Cannot read the holdout 'soon'"),
        ("evaluate clubs.csv --holdout 20", "Cannot read the holdout '20'"),
        ("dance", "dance"),
    ],
)
def test_bad_input_gets_one_clear_line(run, write, tmp_path, line, message):
    write("user,item\n", "empty.csv"), write((tmp_path / "a.model").read_bytes()[:-9], "cut.model")
    out, err = run(line, status=2)
    assert out == "" and message in err and err.count("\n") == 1
    assert not (tmp_path / "b.model").exists()


def test_help_imports_neither_torch_nor_pandas():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "recommend" in done.stdout
    assert "torch" not in done.stderr and "pandas" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU OpenMP")
@pytest.mark.parametrize(
    ("given", "spins"), [({}, 1000), ({"OMP_WAIT_POLICY": "passive"}, 0), ({"GOMP_SPINCOUNT": "7"}, 7)]
)
def test_idle_threads_soon_leave_the_cores_to_other_commands(given, spins, tmp_path):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= given | {"OMP_DISPLAY_ENV": "verbose"}
    arguments = [*COMMAND, "recommend", tmp_path / "missing.model"]
    done = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr


def test_version(command):
    assert command("--version").out == f"recsys-emb {recsys_emb.__version__}\n"


def test_a_closed_pipe_ends_quietly(run):
    with subprocess.Popen(
        [*COMMAND, "recommend", "a.model"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b"" and process.wait() == 0


def test_output_that_cannot_be_written_gets_one_clear_line(run):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, "info", "a.model"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "Error: Cannot write to standard output: No space left on device.\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_write_ends_quietly_and_leaves_nothing(write, number):
    script = f"""
import signal, sys
from recsys_emb.apps.cli import main
from recsys_emb.apps.cli.commands import app
from recsys_emb.io.paths import atomic_write

@app.command()
def halfway(path: str):
    with atomic_write(path) as temporary:
        temporary.write_text("half")
        signal.raise_signal({int(number)})

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
main()
"""
    path = write("earlier")
    done = subprocess.run([sys.executable, "-c", script, "halfway", path], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (128 + number, b"", b"")
    assert path.read_text() == "earlier" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "line",
    [
        "fit clubs.csv -o link",
        "fit clubs.csv --items names.csv -o names.csv",
        "fit absent.csv -o clubs.csv",
        "recommend a.model --only names.csv -o names.csv",
        "similar a.model 1 --exclude names.csv -o ./names.csv",
        "forget a.model --users clubs.csv -o link",
        "recommend a.model -o clubs.csv",
        "similar a.model 1 -o names.csv",
        "embed clubs.csv -o clubs.csv",
        "embed clubs.csv --save link",
    ],
)
def test_an_output_never_replaces_an_input(run, tmp_path, line):
    (tmp_path / "link").symlink_to("clubs.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run(line, status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_files_text_cannot_steer_the_terminal_from_a_summary_or_a_message(command, write):
    write("user\x1b[2J],item\n1,a\n", "a.csv"), write("item_id,name\na,x\n", "b.csv")
    model = Recommender(dim=2).fit("a.csv", items="b.csv")
    with pytest.raises(RecsysError) as caught:
        Recommender.load("\x1b[2J")
    shown = [command("fit a.csv --items b.csv -o a.model").err, command("info a.model").out, str(model.summary())]
    assert all(r"\x1b[2J" in text and "\x1b" not in text for text in [*shown, str(caught.value)])


def test_movielens_from_file_to_lists(real_data, command):
    ratings = real_data / "movielens-small/ratings.csv"
    command(f"fit '{ratings}' --effort quick -o movies.model")
    lists = table(command("recommend movies.model 1 2 -k 10"))
    assert lists.user_id.tolist() == [1] * 10 + [2] * 10 and set(lists.source) == {"personal"}
    assert lists.merge(pd.read_csv(ratings), left_on=["user_id", "item_id"], right_on=["userId", "movieId"]).empty


def test_reasons_are_json_in_tables_and_names_on_a_terminal(run, monkeypatch):
    expected = Recommender.load("a.model").recommend([1, "?"], k=3, diversity=0.5, explain=True)
    line = "recommend a.model 1 ? -k 3 --diversity 0.5 --explain"
    for name in ("a.csv", "a.xlsx", "a.parquet", "a.jsonl"):
        run(f"{line} -o {name}")
    texts = [table(run(line)), pd.read_csv("a.csv"), pd.read_excel("a.xlsx", engine="calamine")]
    for column in ("because", "because_names"):
        assert all(each[column].map(json.loads).equals(expected[column]) for each in texts)
        for each in (pd.read_parquet("a.parquet"), pd.read_json("a.jsonl", lines=True)):
            assert each[column].map(list).equals(expected[column])
    assert pd.read_parquet("a.parquet").user_id.tolist() == [*"111???"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "200")
    out = run("recommend a.model --basket 7 -k 1 --explain").out
    assert r"\x1b[2J作品7 " in out and "because_names" not in out and "\x1b[2J" not in out


def test_update_renews_a_model_in_place_or_under_another_name(run, write, tmp_path):
    write("who,item_id\n500,77\n500,1\n", "today.csv"), write("item_id,name\n77,新茶\n", "new.csv")
    before = (tmp_path / "a.model").read_bytes()
    assert "lacks the users' column" in run("update a.model today.csv", status=2).err
    assert "is also an input" in run("update a.model today.csv --user who -o today.csv", status=2).err
    result = run("update a.model today.csv --user who --items new.csv -o b.model")
    assert result.out == "" and "2 read, 2 kept" in result.err and "New: 1 user, 1 item" in result.err
    assert (tmp_path / "a.model").read_bytes() == before
    run("update a.model today.csv --user who --items new.csv")
    assert (tmp_path / "a.model").read_bytes() == (tmp_path / "b.model").read_bytes()
    assert table(run("recommend a.model 500 --only new.csv --repeats"))["name"].tolist() == ["新茶"]


def test_forget_takes_ids_or_a_file(run, write):
    assert "Say whom" in run("forget a.model", status=2).err
    assert "Nothing was forgotten. Unknown user 'nobody'" in run("forget a.model 1 2 nobody", status=2).err
    assert "(--users)" in run("forget a.model clubs.csv", status=2).err
    assert "Forgot 2 of 120 users, 14 pairs" in run("forget a.model 1 2 nobody --unknown ignore").err
    write("会員番号\r\n3\r\n", "leavers.csv", "cp932")
    run("forget a.model --users leavers.csv -o b.model")
    assert table(run("recommend b.model -k 1")).user_id.tolist() == [0, *range(4, 120)]


def test_export_writes_a_folder_and_spares_the_model(run, tmp_path):
    run("export a.model -o vectors")
    assert len(pd.read_parquet("vectors/user_vectors.parquet")) == 120
    (tmp_path / "a.model").replace("vectors/item_vectors.tsv")
    assert "is also an input" in run("export vectors/item_vectors.tsv -o vectors", status=2).err
