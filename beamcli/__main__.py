from beamcli.cli.app import app

app(prog_name="beamcli")
