import re
import runpy

from support.fake_vllm import completion
from support.runs import ROOT, game_config

import dart


def example(containing):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "library.md").read_text(), re.S)
    return next(block for block in blocks if containing in block)


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "config_reference.py"))
    assert script["PAGE"].read_text() == script["current_page"](), "run scripts/config_reference.py"


def test_the_actor_example(capsys):
    exec(example("Supervisor"), {})
    assert capsys.readouterr().out == "49\n"


def test_the_environment_example(tmp_path, vllm):
    (tmp_path / "echo.py").write_text(example("EnvProvider"))
    vllm.reply = lambda _: completion("type one")
    assert dart.run(game_config(tmp_path, vllm, "env.kind=echo:Echo")).success_rate == 0.5
