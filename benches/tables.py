"""How the studies show their tables."""

import polars as pl


def show(table, name, folder=None):
    """Print a table whole, as Markdown, and write it into the folder if there is one."""
    with pl.Config(
        tbl_formatting="MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=100,
        float_precision=4,
    ):
        print(f"## {name}\n\n{table}\n")
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        table.write_csv(folder / f"{name}.csv")
