import copy
import json
import re
import shutil
import socket

import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from samples import membership
from text import tiny
from text import tiny_classifier as small
from transformers import (
    AutoModelForSequenceClassification,
    BertForSequenceClassification,
    GPT2ForSequenceClassification,
    RobertaConfig,
    RobertaForSequenceClassification,
    pipeline,
)

import leakgauge
from leakgauge.data.features import ColumnRoles
from leakgauge.data.records import LabelColumn, Records
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError
from leakgauge.evaluation.stored_values.search import find_stored_values
from leakgauge.models.hf.classifier import output_columns
from leakgauge.models.hf.training_settings import recorded_settings
from leakgauge.models.loader import load_model
from leakgauge.models.references.cache import fingerprint
from leakgauge.models.target import LoadOptions

pytestmark = pytest.mark.slow

QUICK = {"epochs": 1, "learning_rate": 0.01, "batch_size": 16}
NOTES = small.table(40, 1, noise=0.5)


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    asked = []

    def refuse(*address, **_):
        asked.append(address)
        raise OSError("no network in this test")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not asked


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return small.save_base(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def trainer(base, tmp_path_factory):
    return small.fine_tune(
        small.new_head(base),
        NOTES.note,
        NOTES.y,
        tmp_path_factory.mktemp("run"),
        num_train_epochs=2,
        learning_rate=0.003,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        weight_decay=0.1,
        warmup_steps=2,
        lr_scheduler_type="cosine",
        save_strategy="epoch",
    )


@pytest.fixture
def saved(trainer, tmp_path):
    return tiny.save(tmp_path / "model", trainer.model, small.tokenizer())


def load(source, *, trust_pickle=False, fit=None, **param):
    return load_model(source, LoadOptions(param=param, trust_pickle=trust_pickle, fit=fit))


def records(table=NOTES, weight=None):
    classes, y = np.unique(table.y.to_numpy(object), return_inverse=True)
    return Records(x=table.note, y=y, classes=classes, weight=weight)


def read(table, target, tmp_path, **roles):
    table.to_csv(tmp_path / "notes.csv", index=False)
    return load_dataset(
        {"train": tmp_path / "notes.csv"},
        roles=ColumnRoles(label="y", **roles),
        expected=target.expected,
        options=ReadOptions(),
    ).records


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("form", ["folder", "weights", "pipeline", "pair", "swapped"])
def test_outputs_are_those_of_the_librarys_pipeline(form, saved):
    own = pipeline("text-classification", str(saved), device="cpu")
    source = {
        "folder": str(saved),
        "weights": saved / "model.safetensors",
        "pipeline": own,
        "pair": (own.model, own.tokenizer),
        "swapped": (own.tokenizer, own.model),
    }[form]
    data = records()
    answers = [{a["label"]: a["score"] for a in each} for each in own(list(data.x), top_k=None)]
    expected = [[answer[label] for label in data.classes] for answer in answers]
    assert np.exp(load(source).fitted(data).outputs(data)) == pytest.approx(
        np.array(expected), abs=1e-6
    )


@pytest.mark.parametrize("padding", [None, 0])
def test_a_decoder_answers_in_a_batch_as_it_does_alone(padding):
    words = tiny.tokenizer()
    network = GPT2ForSequenceClassification(tiny.network(words, pad_token_id=padding).config).eval()
    texts = pd.Series([" kab lod", "mim nun pes rit ", "sob tud kag", ""])
    data = Records(x=texts, y=np.array([0, 1, 0, 1]), classes=np.arange(2))
    alone = [network(**words(text, return_tensors="pt")).logits[0].detach() for text in texts[:3]]
    outputs = load((network, words)).fitted(data).outputs(data)
    assert outputs[:3] == pytest.approx(torch.stack(alone).log_softmax(1).numpy(), abs=1e-5)


def test_long_texts_are_cut_as_in_training_or_else_to_what_the_network_takes(trainer, tmp_path):
    def length(source, **param):
        return load(source, **param).fitted(records()).encoder.max_length

    words = small.tokenizer()
    assert length((trainer.model, words)) == 32
    words(["ill"], truncation=True, max_length=5)
    assert length(tiny.save(tmp_path, trainer.model, words)) == 5
    assert length(tmp_path, max_length=9) == 9
    with pytest.raises(InputError, match="from 3 to 32"):
        length(tmp_path, max_length=33)
    sizes = {k: v for k, v in small.config().to_diff_dict().items() if k != "model_type"}
    roberta = RobertaForSequenceClassification(RobertaConfig(**sizes))
    long = Records(x=pd.Series(["ill " * 100] * 2), y=np.arange(2), classes=np.arange(2))
    assert np.isfinite(load((roberta, small.tokenizer())).fitted(long).outputs(long)).all()


@pytest.mark.parametrize(
    ("classes", "names", "columns"),
    [
        (["ill", "well"], ["well", "ill"], [1, 0]),
        (["negative", "positive"], ["POSITIVE", "NEGATIVE"], [1, 0]),
        ([0, 1], ["well", "ill"], [0, 1]),
        ([False, True], ["LABEL_0", "LABEL_1"], [0, 1]),
        ([0, 2], ["LABEL_0", "LABEL_1", "LABEL_2"], [0, 2]),
        (["LABEL_1", "LABEL_0"], ["LABEL_0", "LABEL_1"], [1, 0]),
        ([1, 2], ["1", "2", "3"], [0, 1]),
    ],
)
def test_labels_match_by_name_and_else_by_number(classes, names, columns):
    assert output_columns(np.array(classes), names).tolist() == columns


def test_the_order_of_unnamed_outputs_is_asked_for(saved):
    data, expected = records(), load(saved).fitted(records()).outputs(records())
    edit_json(saved / "config.json", id2label={0: "LABEL_0", 1: "LABEL_1"}, label2id=None)
    with pytest.raises(InputError, match="--param labels="):
        load(saved).fitted(data)
    assert load(saved, labels="well,ill").fitted(data).outputs(data) == pytest.approx(expected)
    with pytest.raises(InputError, match="has 2 outputs"):
        load(saved, labels="well,ill,dead")


def test_one_output_is_a_regression_unless_its_loss_was_binary(base):
    words, network = small.tokenizer(), small.new_head(base, num_labels=1).eval()
    raw = network(**words(list(NOTES.note), padding=True, return_tensors="pt")).logits.detach()
    target, numbers = load((network, words)), Records(x=NOTES.note, y=np.zeros(40), classes=None)
    assert target.expected.task == "regression"
    assert target.fitted(numbers).outputs(numbers) == pytest.approx(raw.numpy(), abs=1e-6)

    network.config.problem_type = "multi_label_classification"
    target = load((network, words), labels="ill,well")
    assert target.expected.task == "classification"
    second = np.exp(target.fitted(records()).outputs(records())[:, 1])
    assert second == pytest.approx(raw[:, 0].sigmoid().numpy(), abs=1e-6)


def test_the_text_column_is_found_and_read_as_written(saved, tmp_path):
    table = NOTES.assign(note=" " + NOTES.note + " e\u0301 ", unit="general medical ward")
    table.loc[:1, "note"] = ["", "NA"]
    assert read(table, load(saved), tmp_path).x.tolist() == table.note.tolist()

    two = table.assign(summary=NOTES.note)
    with pytest.raises(InputError, match=r"'note', 'summary'.*--param text_column=NAME"):
        read(two, load(saved), tmp_path)
    named = read(two, load(saved, text_column="summary"), tmp_path)
    assert named.x.tolist() == NOTES.note.tolist()
    with pytest.raises(InputError, match="holds no words"):
        read(two, load(saved, text_column="id"), tmp_path)


def test_gradient_norms_match_one_backward_pass_per_record(trainer):
    network, words, naive = trainer.model.eval(), small.tokenizer(), []
    dense = [w for m in network.modules() if type(m) is torch.nn.Linear for w in m.parameters()]
    for note, label in zip(NOTES.note, NOTES.y, strict=True):
        y = torch.tensor([small.LABELS.index(label)])
        loss = network(**words(note, return_tensors="pt"), labels=y).loss
        naive.append(
            float(torch.cat([g.flatten() for g in torch.autograd.grad(loss, dense)]).norm())
        )
    signals = load((network, words)).fitted(records()).white_box(records())
    assert np.exp(signals["gradient"]) == pytest.approx(naive, rel=1e-3)


@pytest.mark.parametrize("regression", [False, True])
def test_a_reference_learns_what_the_librarys_trainer_learns(regression, base, tmp_path):
    """In full batches the order of the records plays no part, so the weights must agree."""
    numbers = NOTES.note.str.startswith("ill").to_numpy() * 2.0 - 1
    data = Records(x=NOTES.note, y=numbers, classes=None) if regression else records()
    target = small.new_head(base, **({"num_labels": 1} if regression else {}))
    with torch.no_grad():
        for weight in target.parameters():
            weight += 1
    settings = {"learning_rate": 0.01, "weight_decay": 0.5, "max_grad_norm": 0.1}
    param = {"epochs": 5, "batch_size": 40, "warmup": 2, "schedule": "cosine", **settings}
    recipe = load((target, small.tokenizer()), base=base, **param).recipe(data)
    torch.manual_seed(7)
    theirs = small.fine_tune(
        recipe.start.build(),
        NOTES.note,
        numbers if regression else NOTES.y,
        tmp_path,
        num_train_epochs=5,
        per_device_train_batch_size=40,
        warmup_steps=2,
        lr_scheduler_type="cosine",
        **settings,
    ).model
    expected = load((theirs, small.tokenizer())).fitted(data).outputs(data)
    assert np.ptp(expected[:, 0]) > 0.02
    assert recipe.fit(data, 7).outputs(data) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("problem", ["multi_label_classification", "regression"])
def test_several_labels_are_matched_by_name_and_follow_the_librarys_loss(problem, base, tmp_path):
    ys = np.random.default_rng(0).integers(2, size=(40, 3))
    classes = None if problem == "regression" else np.arange(2)
    columns = tuple(LabelColumn(name="abc"[at], y=ys[:, at], classes=classes) for at in (2, 0, 1))
    data = Records(x=NOTES.note, y=columns[0].y, classes=classes, label_columns=columns)
    head, words = {"id2label": dict(enumerate("abc")), "problem_type": problem}, small.tokenizer()
    network = small.fine_tune(
        small.new_head(base, **head),
        NOTES.note,
        ys.astype(float),
        tmp_path,
        learning_rate=0.01,
        per_device_train_batch_size=40,
    ).model.eval()
    target = load((network, words), epochs=3, learning_rate=0.01, batch_size=40)
    model, answers, norms = target.fitted(data), [], []
    dense = [w for m in network.modules() if type(m) is torch.nn.Linear for w in m.parameters()]
    for note, y in zip(NOTES.note, torch.tensor(ys).float(), strict=True):
        answer = network(**words(note, return_tensors="pt"), labels=y[None])
        answers.append(answer.logits[0, [2, 0, 1]].detach().numpy())
        summed = answer.loss * (1.5 if classes is None else 3)
        norms.append(torch.cat([g.flatten() for g in torch.autograd.grad(summed, dense)]).norm())
    outputs = model.outputs(data)
    logits = outputs if classes is None else outputs[:, 1::2] - outputs[:, ::2]
    assert logits == pytest.approx(np.array(answers), abs=1e-5)
    assert np.exp(model.white_box(data)["gradient"]) == pytest.approx(np.array(norms), rel=1e-3)
    # `new_head` draws its weights from this seed too.
    assert target.recipe(data).fit(data, 1).outputs(data) == pytest.approx(outputs, abs=1e-4)


def test_a_weight_counts_as_that_many_copies(saved, base):
    weight = np.array([0.0, 1, 3, 2] * 10)
    recipe = load(saved, base=base, epochs=4, learning_rate=0.01, batch_size=99).recipe(records())
    copies = records().take(np.repeat(np.arange(40), weight.astype(int)))
    weighted, copied, plain = (
        recipe.fit(each, 0).outputs(records())
        for each in (records(weight=weight), copies, records())
    )
    assert weighted == pytest.approx(copied, abs=1e-4)
    assert np.abs(weighted - plain).max() > 0.02


def test_references_start_from_the_base_and_keep_what_was_frozen(base, tmp_path):
    network = small.new_head(base)
    network.bert.embeddings.requires_grad_(False)
    small.fine_tune(network, NOTES.note, NOTES.y, tmp_path, learning_rate=0.01).save_model()
    recipe = load(tmp_path, base=base, **QUICK).recipe(records())
    original = small.new_head(base).bert.state_dict()
    start = recipe.start.build().bert.state_dict()
    trained = recipe.fit(records(), 0).network.bert.state_dict()
    assert all(torch.equal(original[name], start[name]) for name in original)
    unchanged = {name for name in original if torch.equal(original[name], trained[name])}
    assert unchanged - {"encoder.layer.0.attention.self.key.bias"} == {
        name for name in original if name.startswith("embeddings.")
    }


def test_fine_tuned_weights_are_refused_as_a_base(saved, trainer, tmp_path):
    def recipe(base, **param):
        return load(saved, base=base, **QUICK, **param).recipe(records())

    with pytest.raises(InputError, match="the audited model's own weights"):
        recipe(saved, base_unseen=True)
    earlier = f"{trainer.args.output_dir}/checkpoint-5"
    with pytest.raises(InputError, match="is itself a classifier"):
        recipe(earlier)
    with pytest.raises(InputError, match="the audited model less its head"):
        recipe(tiny.save(tmp_path / "body", trainer.model.bert))
    assert recipe(earlier, base_unseen=True).describe().startswith("fine_tune('checkpoint-5'")
    with pytest.raises(InputError, match="is a gpt2 model"):
        recipe(tiny.save(tmp_path / "other", tiny.network(tiny.tokenizer())))


def test_a_model_that_was_loaded_again_is_not_its_own_base(saved, trainer):
    again = AutoModelForSequenceClassification.from_pretrained(saved)
    assert "--param base=" in load((again, small.tokenizer()), **QUICK).why_no_recipe
    fresh = load((trainer.model, small.tokenizer()), **QUICK)
    assert "base from name_or_path" in fresh.recipe_source


def test_the_recipe_comes_from_the_folders_records(saved, trainer, base, monkeypatch):
    def values(**trust):
        found = recorded_settings(saved, **{"trust_pickle": False} | trust)
        return {name: value for name, (value, _) in found.items()}

    assert values() == {}
    torch.save(trainer.args, saved / "training_args.bin")
    trainer.state.save_to_json(saved / "trainer_state.json")
    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", pytest.fail)
        assert values() == {"epochs": 2, "batch_size": 4}
        asked = re.findall(r"--param (\w+)", load(saved).why_no_recipe)
        assert asked == ["base", "learning_rate"]

    in_card = {"epochs": 2, "batch_size": 8, "learning_rate": 0.003, "schedule": "cosine"}
    in_card["warmup"] = 2
    rest = {"weight_decay": 0.1, "max_grad_norm": 1.0, "label_smoothing": 0.0}
    assert values(trust_pickle=True) == in_card | rest
    trainer.create_model_card()
    shutil.copy(f"{trainer.args.output_dir}/README.md", saved)
    assert values() == in_card

    target = load(saved, base=base, learning_rate=0.5)
    assert "epochs=2.0, learning_rate=0.5, batch_size=8" in target.recipe(records()).describe()
    assert "base, learning_rate from --param" in target.recipe_source
    assert "epochs from trainer_state.json" in target.recipe_source


def test_a_checkpoint_stops_early_and_a_best_model_leaves_that_in_doubt(saved, trainer, base):
    early = load(f"{trainer.args.output_dir}/checkpoint-5", base=base, learning_rate=0.01)
    settings = early.recipe(records()).settings
    assert (settings.epochs, settings.stop_epoch) == (2, 1)
    trainer.state.save_to_json(saved / "trainer_state.json")
    edit_json(saved / "trainer_state.json", best_model_checkpoint="run/checkpoint-5")
    assert "--param stop_epoch=" in load(saved, base=base, learning_rate=0.01).why_no_recipe
    assert load(saved, base=base, learning_rate=0.01, stop_epoch=1).recipe


def test_a_recorded_base_is_used_only_if_it_is_here(saved, base):
    edit_json(saved / "config.json", _name_or_path="someone/not-downloaded")
    assert "--param base=" in load(saved, **QUICK).why_no_recipe
    edit_json(saved / "config.json", _name_or_path=str(base))
    assert "base from config.json" in load(saved, **QUICK).recipe_source


def test_cached_references_belong_to_the_bases_weights(saved, base, tmp_path):
    own = shutil.copytree(base, tmp_path / "base")

    def digest():
        return fingerprint(load(saved, base=own, **QUICK).recipe(records())).digest

    first = digest()
    assert first is not None
    assert first == digest()
    BertForSequenceClassification(small.config()).bert.save_pretrained(own)
    assert digest() != first


def test_a_lora_adapter_is_read_and_trained_again_as_one(base, tmp_path):
    lora = LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"])
    network = get_peft_model(small.new_head(base, num_labels=3), lora)
    small.fine_tune(network, NOTES.note, NOTES.y, tmp_path, learning_rate=0.05).save_model()
    data, words = (
        Records(x=NOTES.note, y=np.arange(40) % 3, classes=np.arange(3)),
        small.tokenizer(),
    )
    logits = network.eval()(**words(list(data.x), padding=True, return_tensors="pt")).logits
    for source in (tmp_path, (network, words)):
        target = load(source, **QUICK)
        expected = logits.detach().log_softmax(1).numpy()
        assert target.fitted(data).outputs(data) == pytest.approx(expected, abs=1e-5)
        before = small.new_head(base).bert.state_dict()
        after = target.recipe(data).fit(data, 0).network.bert.state_dict()
        changes = [after[name] - before[name] for name in before]
        assert [torch.linalg.matrix_rank(c, atol=1e-6) for c in changes if c.any()] == [2, 2]
    edit_json(tmp_path / "adapter_config.json", base_model_name_or_path="someone/not-downloaded")
    with pytest.raises(InputError, match="--param base=NAME"):
        load(tmp_path)
    assert load(tmp_path, base=base, **QUICK).recipe


def test_pickles_need_the_flag_and_code_never_runs(saved, trainer):
    (saved / "model.safetensors").unlink()
    torch.save(trainer.model.state_dict(), saved / "pytorch_model.bin")
    with pytest.raises(InputError, match="--trust-pickle"):
        load(saved)
    assert load(saved, trust_pickle=True).fitted
    (saved / "own.py").write_text(f"open({str(saved / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForSequenceClassification": "own.Model"}
    edit_json(saved / "config.json", model_type="own", auto_map=classes)
    with pytest.raises(InputError, match="code of its own"):
        load(saved, trust_pickle=True)
    assert not (saved / "ran").exists()


@pytest.mark.parametrize(
    ("param", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "above 0"),
        ({"learning_rate": "fast"}, "above 0"),
        ({"schedule": "steps"}, "one of linear"),
        ({"base": "../no/such/folder"}, "no such folder"),
        ({"epochs": 3, "fit": print}, "Keep one"),
    ],
)
def test_a_wrong_setting_is_named(param, message, saved):
    with pytest.raises(InputError, match=message):
        load(saved, **param)


def test_other_kinds_of_model_are_told_apart(saved, base):
    with pytest.raises(InputError, match="no text classifier"):
        load(base)
    with pytest.raises(InputError, match="BertModel is not a text classifier"):
        load(pipeline("feature-extraction", str(base), device="cpu"))
    edit_json(saved / "config.json", problem_type="multi_label_classification")
    with pytest.raises(InputError, match="2 labels at once"):
        load(saved).fitted(records())


def stored_in(words, table, **param):
    network = BertForSequenceClassification(small.config(vocab_size=len(words)))
    data = records(table)
    model = load((network, words), labels="ill,well", **param).fitted(data)
    found = find_stored_values(model, data, np.arange(len(data)) < len(data) // 2, limit=0.05)
    assert (found.complete, found.packed) == (True, [])
    return [(leak.kind, leak.arrays[0].attribute) for leak in found.leaks]


def test_the_vocabulary_is_searched_for_what_it_took_from_the_records(tmp_path):
    table = small.table(400, 3)
    names = [a + b for a, b in zip(small.RARE[:200], small.RARE[100:300], strict=True)]
    table.loc[::2, "note"] += [f" write to ann.{name}@example.org" for name in names]
    assert stored_in(small.tokenizer(names), table) == []

    words = small.tokenizer()
    words.add_tokens([f"ann.{names[0]}@example.org"])
    assert stored_in(words, table) == [("identifier", "added_tokens")]

    table = small.table(400, 3)
    table.loc[::2, "note"] += [f" seen by {name}" for name in names]
    assert stored_in(small.tokenizer(names), table) == []
    learned = small.tokenizer(names[:100])
    own = tiny.save(tmp_path, BertForSequenceClassification(small.config()).bert, learned)
    assert stored_in(learned, table, base=own) == [("values", "tokens")]
    assert stored_in(learned, table, base=own, base_unseen=True) == []


def audit(base, folder, *, epochs, random_classes=0):
    train, holdout, head = small.table(500, 1), small.table(500, 2), {}
    if random_classes:
        train["y"], holdout["y"] = np.random.default_rng(0).integers(random_classes, size=(2, 500))
        head = {"num_labels": random_classes}
    train.to_csv(folder / "notes.csv", index=False)
    holdout.to_csv(folder / "test.csv", index=False)
    settings = {"num_train_epochs": epochs, "per_device_train_batch_size": 100}
    network = small.new_head(base, **head)
    trainer = small.fine_tune(
        network, train.note, train.y, folder / "model", learning_rate=0.02, **settings
    )
    trainer.save_model()
    trainer.create_model_card()
    given = {"label": "y", "references": 4, "jobs": 1, "param": {"base": str(base)}}
    return leakgauge.audit(folder / "model", folder / "notes.csv", folder / "test.csv", **given)


def test_a_model_that_memorised_its_labels_fails(base, tmp_path):
    finding = membership(audit(base, tmp_path, epochs=25, random_classes=8))
    assert finding["status"] == "fail"
    assert finding["metrics"]["auc"]["low"] > 0.7
    assert {c["code"]: c["outcome"] for c in finding["controls"]}["reference_mismatch"] == "holds"


def test_a_model_that_learned_only_the_rule_passes(base, tmp_path):
    finding = membership(audit(base, tmp_path, epochs=3))
    assert finding["status"] == "pass"
    assert finding["metrics"]["auc"]["low"] < 0.5 < finding["metrics"]["auc"]["high"]


def one_step(network, x, y):
    inputs = small.tokenizer()(list(x), padding=True, return_tensors="pt")
    network(**inputs, labels=torch.tensor([*map(small.LABELS.index, y)])).loss.backward()
    torch.optim.AdamW(network.parameters(), 0.01, weight_decay=0.1).step()
    return network


def test_fit_gets_texts_labels_and_weights_and_returns_a_model(saved, base):
    calls = []

    def fit(x, y, sample_weight):
        calls.append((list(x), list(y), list(sample_weight)))
        calls.append(one_step(small.new_head(base), x, y))
        return calls[-1]

    data = records(weight=np.arange(40.0))
    reference = load(saved, fit=fit, text_column="note").recipe(data).fit(data, 0)
    assert calls[0] == (list(NOTES.note), list(NOTES.y), list(range(40)))
    expected = load((calls[1], small.tokenizer())).fitted(data).outputs(data)
    assert reference.outputs(data) == pytest.approx(expected)


def test_fit_may_not_go_on_from_the_audited_model(saved, trainer, base):
    def reference(start):
        recipe = load(saved, fit=lambda x, y: one_step(start(), x, y)).recipe(records())
        return recipe.fit(records().take(np.arange(0, 40, 2)), 0)

    assert reference(lambda: small.new_head(base))
    with pytest.raises(InputError, match="fine-tuned weights"):
        reference(lambda: copy.deepcopy(trainer.model))


def test_the_users_objects_are_left_alone(base):
    network, words = small.new_head(base).train(), small.tokenizer()
    load((network, words)).fitted(records()).white_box(records())
    assert network.training
    assert words.backend_tokenizer.truncation is None


def test_without_a_recipe_the_audit_says_what_to_give(saved):
    with pytest.raises(InputError) as error:
        leakgauge.audit(saved, NOTES, small.table(40, 2), label="y")
    asked = re.findall(r'param={"(\w+)"', str(error.value))
    assert asked == ["base", "epochs", "learning_rate", "batch_size"]
