import pandas as pd

from recsys_emb import Recommender


def test_each_stage_is_logged_and_no_line_names_a_user(clubs, tmp_path, caplog):
    caplog.set_level("DEBUG", "recsys_emb")
    rows = clubs.assign(user_id=clubs.user_id.map("{}@shop.example".format))
    model = Recommender("two-tower", effort="quick").fit(rows)
    model.update(pd.DataFrame({"user_id": ["new@shop.example"], "item_id": [1]})).forget("1@shop.example")
    model.save(tmp_path / "a.model")
    Recommender.load(tmp_path / "a.model").recommend("2@shop.example")
    stages = ["Read 840 rows", "Fitting two-tower", "Trial 1", "Epoch 1", "Tuned", "Updating with 1", "Forgetting 7"]
    assert [stage for stage in [*stages, "Saved", "Loaded"] if stage not in caplog.text] == []
    assert "shop.example" not in caplog.text


def test_the_command_logs_only_when_it_is_asked_to(command, sample):
    line = f"fit {sample}/ratings.csv --method popular -o a.model"
    assert " INFO Saved a Recommender to a.model" in command(f"{line} --log-level INFO").err
    assert "INFO" not in command(line).err
    assert "debug, info, warning, error" in command(f"{line} --log-level loud", status=2).err
