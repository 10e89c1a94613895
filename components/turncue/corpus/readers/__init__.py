"""Users' files into rows: `sources.find_batches` lists their records, and `ingest.ingest` decodes and checks those.

A new corpus that is a table needs only its column names in columns.py, and any odd values in cells.py. One with a
file format of its own gets a module like lhotse.py, which yields `manifests.Entry` pairs, and a branch in each of
`tables.is_table` and `tables.read_table`. folders.py then finds it inside a folder.
"""
