"""Users' sheets, read as spreadsheets save them and written so that spreadsheets show them right."""
