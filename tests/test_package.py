import ast
import contextlib
import pathlib
import re
import subprocess
import sys

import pytest

import pgjax

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = ["gymnasium", "rlax", "distrax", "numpyro", "matplotlib", "gymnax", "flax"]


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, encoding="utf-8")


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def test_the_demo_runs_without_optional_packages():
    hide = f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL}))"
    lines = python("-c", f"{hide}; import runpy; runpy.run_module('pgjax', run_name='__main__')")
    rows = [line.split() for line in lines.splitlines()]
    assert ["0", "11.2500", "0.5000"] in rows
    sampled = [row for row in rows if "±" in row and row[0] != "scale"]
    stderrs, errors = zip(*[map(float, row[3:]) for row in sampled], strict=True)
    assert abs(errors[-1]) < 4 * stderrs[-1] < stderrs[0]
    trained = next(row for row in rows if row[:1] == ["1000"])
    assert float(trained[-1]) == pytest.approx(-11.656854249, abs=2e-3)
    assert re.search(r"biased: .*averaged-over-steps: ", lines, re.DOTALL)


def test_importing_changes_no_setting_and_starts_no_backend_or_solver():
    # The number of devices can be set only before a backend starts.
    script = (
        "import jax, sys; before = dict(jax.config.values); import pgjax;"
        "assert not {'scipy.sparse', 'scipy.special', 'scipy.linalg'} & set(sys.modules);"
        "print(all(jax.config.values[name] == value for name, value in before.items()));"
        "jax.config.update('jax_num_cpu_devices', 3); print(len(jax.devices('cpu')))"
    )
    assert python("-c", script).split() == ["True", "3"]


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("exact", "estimators|engine|checking"),
        ("estimators", "exact|engine|checking"),
        ("engine", "envs|policies|estimators|exact|checking"),
        ("envs", "policies|estimators|exact|engine|checking"),
        ("checking", "estimators"),
    ],
)
def test_imports_run_one_way(package, forbidden):
    for path in (ROOT / "pgjax" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not re.search(rf"pgjax(\.| import .*)({forbidden})", ast.unparse(node)), path


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_the_examples_in_the_docs_run(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in examples(page):
        # PyTorch is too large to install for this, and NNX lags behind JAX.
        optional = re.search("import (torch|nnx)", block)
        with contextlib.suppress(ImportError) if optional else contextlib.nullcontext():
            exec(compile(block, page.name, "exec"), dict(names) if optional else names)
    assert not re.search(r"\bnan\b", capsys.readouterr().out)


def test_the_reference_names_everything_and_no_link_is_broken():
    names = [*pgjax.__all__, *(f"envs.{name}" for name in pgjax.envs.__all__)]
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in names if f"`{name}`" not in reference] == ["envs"]
    for page in PAGES:
        for path in re.findall(r"\]\(([\w./]+)[#)]", page.read_text("utf-8")):
            assert (page.parent / path).exists(), (page.name, path)


def test_the_example_for_pytorch_runs():
    pytest.importorskip("torch")
    names = {}
    exec(next(x for x in examples(ROOT / "docs" / "checking.md") if "import torch" in x), names)
    report = names["pgjax"].check_samples(names["draws"](), -names["exact"])
    assert report.causes == ("sign-flipped",)
