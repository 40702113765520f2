"""The wheel as it is installed, and the manual's examples."""

import os
import re
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import withy

CHECKOUT = Path(__file__).resolve().parents[3]

WITHOUT_EXTRAS = """
import sys
sys.modules.update(pyarrow=None, pandas=None, numpy=None, grpc_tools=None)
import withy
with withy.Client(timeout=120) as client:
    client.put("wheel", "works")
    print(client.get("wheel").value.decode())
    try:
        client.sql("select 1").to_pandas()
    except ImportError as error:
        print(error)
    try:
        client.write("wheel", None)
    except ImportError as error:
        print(error)
"""


def run(program, cluster, folder):
    environment = {**os.environ, "WITHY_ENDPOINTS": ",".join(cluster.addresses)}
    return subprocess.check_output([sys.executable, "-c", program], cwd=folder, env=environment, text=True)


def test_the_wheel_is_typed_and_lies_outside_the_checkout():
    assert CHECKOUT not in Path(withy.__file__).resolve().parents
    assert {"withy/py.typed", "withy/v1/kv_pb2.pyi"} <= set(map(str, distribution("withy").files))


def test_it_works_without_its_extras_and_names_the_one_that_is_missing(cluster, tmp_path):
    value, error, write_error = run(WITHOUT_EXTRAS, cluster, tmp_path).splitlines()
    assert value == "works"
    assert "withy[pandas]" in error
    assert "withy[arrow]" in write_error


def test_the_manuals_examples_print_what_they_say(cluster, tmp_path):
    manual = (CHECKOUT / "docs/python.md").read_text()
    program = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    said = re.findall(r"print\(.*\)  # (.*)", program)
    assert said
    assert run(program.replace("127.0.0.1:7440", cluster.addresses[0]), cluster, tmp_path).splitlines() == said
