"""The confusion matrix and embedding plots of a method that matches crops to templates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from earthshine.evaluation.ground_truth import TargetGroundTruth, group_by_image
from earthshine.evaluation.report.plots import plot_scatter_by_name
from earthshine.geometry.array_ops import Array
from earthshine.inference.predictor import Predictor
from earthshine.methods.registry import get_method

_MAX_CROP_COUNT = 2000
_MIN_PLOT_SIZE = 4


@dataclass(frozen=True)
class EmbeddingAnalysis:
    confusion: pd.DataFrame
    """Crop counts. Rows are true targets, and columns are predicted ones."""
    plots: dict[str, str]
    """Data URLs, by the name of the projection."""

    @property
    def accuracy(self) -> float:
        correct_count = sum(self.confusion.at[name, name] for name in self.confusion.index)
        return float(correct_count / self.confusion.to_numpy().sum())

    @property
    def summary(self) -> dict[str, object]:
        return {"class_accuracy": self.accuracy, "confusion": self.confusion.to_dict("index")}

    def describe(self) -> str:
        return f"Classification accuracy in true boxes: {self.accuracy:.3f}"


def analyze_embeddings(
    predictors: Sequence[Predictor], ground_truths: Sequence[TargetGroundTruth]
) -> EmbeddingAnalysis | None:
    """Classify the crops in the true boxes. Return None for a method without templates.

    `predictors` are of one run, one for each of `ground_truths`.
    """
    model = predictors[0].solver
    if not model or not (match_templates := get_method(model.name).match_templates):
        return None
    class_names = [target.name for target in predictors[0].pipeline.targets]
    images = group_by_image(ground_truth.annotations for ground_truth in ground_truths)
    stride = 1 + sum(map(len, images)) // _MAX_CROP_COUNT
    embeddings, true_names, predicted_names = [], [], []
    for annotations in images[::stride]:
        image, camera = annotations[0][1].load()
        for index, annotation in annotations:
            target = ground_truths[index].target
            assert target
            box = target.project_bounding_box(annotation.body_to_camera, camera)
            embedding, class_indices, _ = match_templates(model, image, camera, box)
            embeddings.append(embedding)
            true_names.append(predictors[index].target.name)
            predicted_names.append(class_names[int(np.bincount(class_indices).argmax())])
    confusion = pd.crosstab(np.array(true_names), np.array(predicted_names))
    return EmbeddingAnalysis(
        confusion.reindex(columns=class_names, fill_value=0),
        _plot_embeddings(np.array(embeddings), true_names),
    )


def _plot_embeddings(embeddings: Array, names: list[str]) -> dict[str, str]:
    if min(embeddings.shape) < _MIN_PLOT_SIZE or not np.ptp(embeddings, axis=0).any():
        return {}
    from sklearn.decomposition import PCA  # slow to import, and nothing else needs it
    from sklearn.manifold import TSNE

    perplexity = min(30, len(embeddings) / 3)
    projections = {"PCA": PCA(2), "t-SNE": TSNE(perplexity=perplexity, random_state=0)}
    return {
        title: plot_scatter_by_name(projection.fit_transform(embeddings), names, title)
        for title, projection in projections.items()
    }
