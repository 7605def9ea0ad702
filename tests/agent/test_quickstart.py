import re

import psutil

from tests.agent.support import finish, metrics, start


def test_a_small_quickstart_does_every_stage_and_leaves_no_process(tmp_path):
    sizes = "--demo-steps 500 --reward-updates 10 --pretrain-updates 10 --steps 400 --episodes 1"
    process = start("quickstart", *sizes.split(), cwd=tmp_path)
    output = finish(process)
    assert re.search(r"phase one +\d+\.\d .*\n +phase two +\d+\.\d", output)
    (out,) = (tmp_path / "runs").iterdir()
    assert metrics(out / "phase-two")[-1]["reward_model"] == "breakout@1"
    assert (out / "phase-two.mp4").stat().st_size > 1000
    _, alive = psutil.wait_procs([p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)], timeout=5)
    assert not alive
