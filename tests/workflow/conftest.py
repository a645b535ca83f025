import shutil

import numpy as np
import pytest
from support.projects import EXAMPLES, Project, random_matrix


@pytest.fixture
def project(tmp_path):
    """A folder with an awkward name that holds two matrices and the small examples."""
    project = Project(tmp_path / 'my "own" folder\'s {name}')
    np.save(project / "a.npy", random_matrix(1, 40, 40))
    np.save(project / "b.npy", random_matrix(2, 40, 40))
    shutil.copytree(EXAMPLES, project.folder, dirs_exist_ok=True)
    return project
