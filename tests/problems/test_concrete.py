import numpy as np
import pytest
from scipy import stats

from keras_geodesic.problems import concrete

TABLE = np.random.default_rng(0).normal(size=(6, 9))
HEADER = "a,b,Strength (MPa),c,d,e,f,g,h\n"
ROWS = "".join(",".join(map(str, row)) + "\n" for row in TABLE)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(("header_end", "row_end"), [("\n", "\n"), (",\n", ",\n"), ("\n", ",\n")])
def test_the_strength_is_found_by_name_in_a_spreadsheets_file(
    tmp_path, separator, header_end, row_end
):
    text = HEADER.replace("\n", header_end) + ROWS.replace("\n", row_end) + ",,\n"
    (tmp_path / "concrete.csv").write_text(
        text.replace(",", separator), "utf-8-sig", newline="\r\n"
    )
    inputs, targets = concrete.load(tmp_path)
    np.testing.assert_allclose(np.insert(inputs, 2, targets, axis=1), stats.zscore(TABLE))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "delimiter"),
        (HEADER, "fewer than two rows"),
        (ROWS, "the header is"),
        (HEADER + ROWS + "1,2\n", r"row 8, column 3 \('Strength \(MPa\)'\) is ''"),
        (HEADER + "\n" + ROWS + "1,n/a" + ",1" * 7, r"row 9, column 2 \('b'\) is 'n/a'"),
        (HEADER + ROWS + "1," * 8 + "inf", r"row 8, column 9 \('h'\) is 'inf'"),
        (HEADER + ROWS + "1," * 9 + "1", r"the header is .*'h', ''\]"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, cause):
    (tmp_path / "concrete.csv").write_text(text)
    with pytest.raises(ValueError, match=f"concrete.csv must be.*{cause}"):
        concrete.load(tmp_path)


def test_the_loss_matches_scipy():
    x, y, p = TABLE[:, :8], TABLE[:, 8], np.linspace(0.5, 3, 9)
    distances = np.linalg.norm(x[:, None] - x, axis=-1)
    r5, r3 = np.sqrt(5) * distances / p[3], np.sqrt(3) * distances / p[5]
    covariance = p[0] ** 2 * np.exp(-((distances / p[1]) ** 2) / 2)
    covariance += p[2] ** 2 * (1 + r5 + r5**2 / 3) * np.exp(-r5) + p[4] ** 2 * (1 + r3) * np.exp(
        -r3
    )
    covariance += p[6] ** 2 * x @ x.T + p[7] ** 2 + p[8] ** 2 * np.eye(6)
    expected = -stats.multivariate_normal(cov=covariance).logpdf(y) / 6
    assert float(concrete.loss(x, y)(np.log(p))) == pytest.approx(expected)
