"""Files to records: JSON, tables, workbooks, text, archives and the Hub."""
