"""The command line of the comparison."""

import click

from bench.peers.compare import compare, draw
from bench.peers.rows import MEASURES, SNAPSHOT
from bench.peers.settings import SETUPS


def names(flag, known, optional=()):
    def parse(context, parameter, text):
        choice = click.Choice([*known, *optional], case_sensitive=False)
        return list(dict.fromkeys(choice(name.strip(), parameter, context) for name in text.strip(", ").split(",")))

    listed, offered = ",".join(known), ",".join([*known, *optional])
    return click.option(flag, default=listed, callback=parse, metavar="NAME,...", help=f"Some of {offered}.")


@click.command()
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True)
@names("--only", list(SETUPS))
@names("--measure", MEASURES, [SNAPSHOT])
@click.option("--quick", is_flag=True, help="Use a fifth of the tasks.")
@click.option("--redraw", is_flag=True, help="Measure nothing, and draw the chart from the last full comparison.")
def main(runs, only, measure, quick, redraw):
    """Run noeta-pg beside its peers. A full comparison also draws docs/benchmarks.svg."""
    if redraw:
        draw()
    else:
        compare(runs, only, measure, quick)


if __name__ == "__main__":
    main()
