"""The entry point of the Ray job that `graphfill submit` starts."""

from graphfill.launch.cli import main
from graphfill.launch.job_log import marking_stdout

if __name__ == "__main__":
    with marking_stdout():
        main()
