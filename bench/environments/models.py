"""Models with random weights, small enough to learn from a few thousand episodes on a CPU."""

from pathlib import Path

from dart.grounding._model import write_clicker

_CELLS = [*(f"{x}" for x in range(160, 1280, 320)), *(f",{y}" for y in range(120, 720, 240))]
_BLACKJACK = ["stick", "hit", "<end>", "<unk>", *map(str, range(32))]


def write_desktop_clicker(folder: Path) -> None:
    """It has a token for the middle of each column and each row of the screen."""
    write_clicker(folder, _CELLS, pixels=4096, background=0.0)


def write_card_player(folder: Path) -> None:
    """It reads the observation alone, and at first sticks or hits about equally often."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = {word: number for number, word in enumerate(_BLACKJACK)}
    core = Tokenizer(models.WordLevel(words, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.chat_template = "{{ messages[-1].content }}"
    tokenizer.save_pretrained(folder)
    config = transformers.PhiConfig(  # its head has a bias
        vocab_size=len(words),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=256,
        bos_token_id=None,
        eos_token_id=words["<end>"],
    )
    torch.manual_seed(0)
    model = transformers.PhiForCausalLM(config)
    model.lm_head.bias.data[words["<end>"] :] = -20
    model.save_pretrained(folder)
