"""Tiny random SigLIP and CLIP models, saved as transformers saves the real ones."""

import string

import torch


def tiny_tower(folder, kind="siglip", width=32, side=16):
    import transformers
    from tokenizers import Tokenizer, models, processors

    letters = ["<pad>", "<unknown>", *string.printable, "<end>"]
    vocabulary, end = {letter: n for n, letter in enumerate(letters)}, len(letters) - 1
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="<unknown>"))
    tokenizer.post_processor = processors.TemplateProcessing("$A <end>", None, [("<end>", end)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>"
    ).save_pretrained(folder)
    sizes = {"hidden_size": width, "intermediate_size": 48, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 1
    text = {"vocab_size": len(letters), "max_position_embeddings": 40, "eos_token_id": end}
    config = transformers.AutoConfig.for_model(
        kind,
        text_config=sizes | text | {"bos_token_id": 0, "pad_token_id": 0},
        vision_config=sizes | {"image_size": side, "patch_size": 4},
        **({"projection_dim": 24} if kind == "clip" else {}),
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder


def use_sentencepiece(folder):
    """Give a tiny SigLIP the real one's kind of tokenizer, which needs more packages."""
    import sentencepiece
    import transformers

    for file in folder.glob("tokenizer*"):
        file.unlink()
    with (path := folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([string.ascii_lowercase, "a photo of a cat"]),
            model_writer=file,
            model_type="char",
            minloglevel=2,
        )
    transformers.SiglipTokenizer(str(path)).save_pretrained(folder)
    return folder
