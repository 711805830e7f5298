"""Options that several commands share."""

import click

store = click.option("--store", metavar="URI", help="A folder, or a URL such as s3://bucket/folder.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print strict JSON and nothing else.")
attempt = click.option("--attempt", metavar="A", help="An attempt's id, or its number from 1.")
host = click.option("--host", metavar="H", help="Only this host.")
run = click.argument("reference", metavar="RUN")
