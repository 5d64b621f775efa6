import subprocess
import sys

from testbed import ROOT


def test_the_tour_shows_every_stage():
    tour = subprocess.run(
        [sys.executable, "-m", "demo", "--tour", "--products", "1000"], cwd=ROOT, capture_output=True, text=True
    )

    assert tour.returncode == 0, tour.stdout + tour.stderr
    for stage in ("origin", "memory", "filter", "postgres", "null", "tombstone"):
        assert f"detail={stage}" in tour.stdout
    assert "100,000 got 404" in tour.stdout
