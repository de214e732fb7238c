"""The one reader of tables, for tags and tensors alike.

Libraries do the plumbing: chardet names the encoding, pandas decompresses, and `csv` parses. The code here
finds the header, matches columns by name, and words the errors, which name the line.

This package imports pandas, so modules that `import hosvd` loads import it only inside their functions.
"""

from hosvd._runtime.optional import require

require("pandas", "reading a table")
