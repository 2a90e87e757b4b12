import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_kernels_compile_for_sm_90_without_approximate_instructions(tmp_path):
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_for_cuda.py")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert output.split() == ["compiled"] * 4
