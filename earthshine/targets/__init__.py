"""The object model: mesh import, keypoints and symmetry detection."""
