"""Writes the files beside it. Run it in this folder, with Python 2.7 and an old SciPy and joblib.

python2-scipy-0.17.1.zip: numpy 1.11.3, joblib 0.11.
python2-scipy-1.2.3.zip: numpy 1.16.6, joblib 0.14.1.
"""

import io
import pickle
import sys
import zipfile

import joblib
import numpy as np
import scipy
import scipy.sparse as sp

dense = np.array([[0, 1.5, 0, -2], [0, 0, 0, 0], [0.1, 0, 0, 255]])
matrices = {"dense": dense}
for layout in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok"):
    matrices[layout] = sp.csr_matrix(dense).asformat(layout)

name = "python" + str(sys.version_info[0]) + "-scipy-" + scipy.__version__ + ".zip"
with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
    for layout, matrix in sorted(matrices.items()):
        for protocol in (0, 1, 2):
            archive.writestr(layout + str(protocol) + ".pkl", pickle.dumps(matrix, protocol))
        for compress in (0, 3):
            buffer = io.BytesIO()
            joblib.dump(matrix, buffer, compress=compress)
            archive.writestr(layout + str(compress) + ".joblib", buffer.getvalue())
