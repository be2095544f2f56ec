from noeta_pg.cli import main

main(prog_name="noeta-pg")
