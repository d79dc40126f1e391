"""Excel workbooks for the tests of input."""

import xlsxwriter


def rows_of(frame):
    return [frame.columns, *map(list, frame.rows())]


def write_book(path, sheets, hidden=(), corner=(0, 0)):
    """Rows of cells by sheet. A text that starts with # is a formula that gives this error."""
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if name in hidden:
                sheet.hide()
            else:
                sheet.activate()
            for row, cells in enumerate(rows, corner[0]):
                for column, cell in enumerate(cells, corner[1]):
                    if str(cell).startswith("#"):
                        sheet.write_formula(row, column, f"={cell}", None, cell)
                    elif cell is not None:
                        sheet.write(row, column, cell)
    return path
