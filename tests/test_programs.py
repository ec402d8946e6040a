"""The README's and the docs' programs, and the examples and benchmarks in a quick mode."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
BLOCKS = {p.name: re.findall(r"```python\n(.*?)```", p.read_text("utf-8"), re.S) for p in PAGES}


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Runs a module as a command, in an empty folder, and gives what it printed."""
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)

    def command(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        runpy.run_module(module, run_name="__main__")
        return capsys.readouterr().out

    return command


def cells(output, *starts):
    """The rest of the first table row that begins with these cells."""
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines())
    return next(row[len(starts) :] for row in rows if tuple(row[: len(starts)]) == starts)


@pytest.mark.once
@pytest.mark.parametrize("page", sorted(page for page in BLOCKS if BLOCKS[page]))
def test_each_pages_python_runs_from_top_to_bottom(page, mirrored, monkeypatch, tmp_path):
    monkeypatch.setattr("tensorflow.distribute.MirroredStrategy", lambda: mirrored)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCKS[page]:
        exec(block, names)
    assert "kg" in names


@pytest.mark.once
def test_the_demo_leads_with_whitened_sgeo(run):
    output = run("examples.demo", "--epochs", "2")
    ours, adams = map(float, re.findall(r"held-out error ([\d.]+)", output))
    assert ours < adams
    assert Path("build/demo.png").exists()


def write_mnist():
    rng = np.random.default_rng(0)
    images, labels = rng.integers(16, size=(20, 28, 28), dtype="uint8"), np.arange(20) % 10
    np.savez("mnist.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)


@pytest.mark.once
def test_the_autoencoder_example_reads_mnist_from_a_path(run):
    write_mnist()
    output = run("examples.autoencoders", "mnist", "--data", ".", "--epochs", "2")
    assert 0 <= float(cells(output, "SGeO-N")[3]) <= 2
    assert Path("build/mnist.png").exists()


@pytest.mark.once
def test_the_adageo_mnist_example(run):
    write_mnist()
    output = run("examples.adageo_mnist", "--data", ".", "--epochs", "3")
    assert float(cells(output, "Default step")[0]) == float(cells(output, "SGD")[0]) < np.log(10)


@pytest.mark.once
def test_the_adageo_gaussian_process_example(run):
    table, names = np.random.default_rng(0).normal(size=(30, 9)), "a,b,c,d,e,f,g,h,strength"
    np.savetxt("concrete.csv", table, delimiter=",", header=names, comments="")
    output = run("examples.adageo_gp", "--data", ".", "--steps", "40")
    assert float(cells(output, "Default step")[0]) <= float(cells(output, "SGD")[0])


@pytest.mark.once
def test_the_convex_example(run):
    assert int(cells(run("examples.convex", "--limit", "100"), "GeO-N")[0]) < 100


@pytest.mark.once
def test_the_surfaces_example(run):
    output = run("examples.surfaces", "--rates", "3", "--limit", "100")
    assert float(cells(output, "Goldstein-Price", "SGeO")[2]) < 5


@pytest.mark.backend("tensorflow", "jax")
def test_the_update_benchmark(run):
    output = run("benchmarks.update", "--models", "10 thousand")
    assert float(cells(output, "10 thousand", "XLA")[-1]) == pytest.approx(0.5, abs=0.01)


@pytest.mark.once
def test_the_race_tunes_finds_its_marks_and_resumes(run, monkeypatch):
    """On a model of the errors, since the demo's test already trains the real ones."""
    from benchmarks.race import timing, training

    def train(task, data, entrant, rate, steps, seed):
        error = (1 + np.log(rate / 0.004) ** 2) / steps / (4 if entrant == "WhitenedSGeO" else 1)
        return {"train": error, "test": error, "curve": [error]}

    def costs(task, data, rates, rounds):
        return dict.fromkeys(rates, {"step": 0.01, "compile": 0.0})

    monkeypatch.setattr(training, "train", train)
    monkeypatch.setattr(timing, "keras_costs", costs)
    arguments = ("benchmarks.race", "--no-peers", "--tasks", "curves")
    output = run(*arguments)
    assert cells(output, "curves", "WhitenedSGeO")[0] == "0.004"
    assert cells(output, "curves", "Muon")[-1] == "0.25"
    monkeypatch.delattr(training, "train")
    assert run(*arguments).startswith("| Task")


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:The chains have mixed poorly")
def test_the_banana_example(run):
    output = run("examples.banana", "--draws", "50")
    assert float(cells(output, "Poster's method")[2]) < 0.3
    assert float(cells(output, "Default")[2]) == pytest.approx(1, abs=0.1)


@pytest.mark.once
def test_the_hierarchical_example(run):
    assert float(re.search(r"tau +([\d.]+)", run("examples.hierarchical"))[1]) == pytest.approx(
        3.6, abs=0.4
    )


@pytest.mark.once
def test_the_minibatch_example(run):
    output = run("examples.minibatch_logistic", "--rows", "5000")
    batches, whole = (float(cells(output, row)[0]) for row in ("Batches of 500", "All rows"))
    assert batches == pytest.approx(whole, rel=0.05)


@pytest.mark.once
def test_the_sgld_examples(run):
    near, far = re.findall(r"([\d.]+) at x", run("examples.sgld_regression", "--steps", "40000"))
    assert float(near) < float(far)
    write_mnist()
    output = run("examples.sgld_mnist", "--data", ".", "--epochs", "2")
    assert -20 < float(cells(output, "SGLD")[0]) < 0


@pytest.mark.backend("jax", "torch")
def test_other_back_ends_need_no_tensorflow():
    program = """
import sys
sys.modules["tensorflow"] = sys.modules["tensorflow_probability"] = None
import keras, keras_geodesic as kg
x = keras.Variable([1.0, 2.0])
kg.SGeO(0.5).apply([keras.ops.array([0.0, 3.0])], [x])
print(keras.backend.backend(), *x.numpy())
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == [keras.backend.backend(), "1.0", "1.5"]
