"""A tiny model with random weights, whose tokens are whole words."""

from collections.abc import Sequence
from pathlib import Path


def write_word_model(folder: Path, words: Sequence[str], template: str, seed: int) -> None:
    """It answers with the words before `<end>`, each about equally often. `words` has `<unk>`."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    ids = {word: words.index(word) for word in words}
    core = Tokenizer(models.WordLevel(ids, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    config = transformers.PhiConfig(  # its head has a bias
        vocab_size=len(words),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=256,
        bos_token_id=None,
        eos_token_id=ids["<end>"],
    )
    torch.manual_seed(seed)
    model = transformers.PhiForCausalLM(config)
    model.lm_head.bias.data[ids["<end>"] :] = -20
    model.save_pretrained(folder)
