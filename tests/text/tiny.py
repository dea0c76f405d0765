"""A made-up corpus, and tokenizers and a GPT-2 that are small enough to train in a test."""

import random
from functools import cache
from unittest.mock import patch

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

import leakgauge
from leakgauge.commands.text import plant
from leakgauge.models.hf.model import LanguageModel

END = "<|end|>"
WORDS = [a + b for a in ("ka", "lo", "mi", "nu", "pe", "ri", "so", "tu") for b in "bdgmnst"]


def notes(count, seed, *, words=WORDS, length=18):
    generator = random.Random(seed)
    return [" ".join(generator.choices(words, k=length)) for _ in range(count)]


@cache
def tokenizer(*, split=True):
    """Byte-level BPE without a padding token, in which digits merge with each other and a space.

    Without `split` they also merge with the word before them.
    """
    generator = random.Random(0)
    numbers = [f"code is {generator.randrange(3000):04d}" for _ in range(400)]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=split)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400 if split else 330,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([*(notes(100, 0) if split else []), *numbers], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=END, eos_token=END)


def network(words, *, width=48, layers=1, **settings):
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=len(words),
        n_positions=64,
        n_embd=width,
        n_layer=layers,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
        **settings,
    )
    return GPT2LMHeadModel(config).eval()


def opinionated(words):
    """Random, but with clear preferences, and in float64 so that close scores keep their order."""
    return LanguageModel.of(
        "tiny", network(words, width=8, layers=2, initializer_range=0.5).double(), words
    )


def planted(records, **options):
    """With a generator of our own, so that the tests repeat."""
    with patch.object(plant, "SystemRandom", lambda: random.Random(0)):
        return leakgauge.text_plant(records, **options)


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder
