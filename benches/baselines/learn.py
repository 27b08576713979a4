"""Trains scikit-learn on one file and scores another: learn.py KIND TRAIN TEST SEED"""

# mypy: disable-error-code="import-not-found, import-untyped"

import sys
import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    IsolationForest,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

ROUNDS = 200


def build_tree(seed: int) -> Any:
    """scikit-learn's closest equivalent of C4.5."""
    return DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=seed)


def build_encoder(kind: str, features: Any) -> Any:
    """Ordinal codes for trees; one-hot and scaled features for distance-based learners."""
    numbers = list(features.select_dtypes("number"))
    categories = [name for name in features if name not in numbers]
    if kind in ("knn", "svm", "rbf", "kmeans"):
        return make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
            remainder=StandardScaler(),
        )
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    return make_column_transformer((codes, categories), remainder="passthrough")


def score_with_costing(rows: Any, train: Any, test: Any, seed: int) -> Any:
    """Each round samples each row with probability stake / max(stake)."""
    rows = rows.astype(np.float32)
    test = test.astype(np.float32)
    labels = train.label.to_numpy()
    probabilities = train.stake.to_numpy() / train.stake.max()
    random = np.random.default_rng(seed)
    votes = np.zeros(len(test))
    for _ in range(ROUNDS):
        is_sampled = random.random(len(rows)) < probabilities
        model = build_tree(int(random.integers(1 << 31))).fit(rows[is_sampled], labels[is_sampled])
        votes += model.predict(test, check_input=False)
    return votes / ROUNDS


def train_and_score(kind: str, train: Any, test: Any, seed: int) -> tuple[Any, Any]:
    """Returns each test row's prediction and score."""
    names = [name for name in train if name not in ("id", "label", "stake")]
    encode = build_encoder(kind, train[names])
    rows = encode.fit_transform(train[names])
    test = encode.transform(test[names])
    if kind == "kmeans":
        return KMeans(8, n_init=10, random_state=seed).fit(rows).predict(test), 0
    if kind in ("svm", "rbf"):
        classifier = LinearSVC() if kind == "svm" else SVC()
        margins = classifier.fit(rows, train.label).decision_function(test)
        return margins > 0, margins
    if kind == "costing":
        scores = score_with_costing(rows, train, test, seed)
    elif kind == "outliers":
        forest = IsolationForest(n_estimators=200, random_state=seed)
        scores = -forest.fit(rows).score_samples(test)
    else:
        categories = len(names) - train[names].select_dtypes("number").shape[1]
        model = {
            "bagging": BaggingClassifier(build_tree(seed), 100, random_state=seed),
            "boosting": HistGradientBoostingClassifier(
                categorical_features=list(range(categories)), random_state=seed
            ),
            "knn": KNeighborsClassifier(),
        }[kind]
        scores = model.fit(rows, train.label).predict_proba(test)[:, 1]
    return scores > 0.5, scores


def main() -> None:
    kind, train, path, seed = sys.argv[1:]
    started = time.perf_counter()
    test = pd.read_csv(path)
    predictions, scores = train_and_score(kind, pd.read_csv(train), test, int(seed))
    output = pd.DataFrame({"id": test.id, "prediction": predictions, "score": scores})
    print(output.to_csv(index=False).lower(), end="", flush=True)
    print(f"seconds: {time.perf_counter() - started}", file=sys.stderr)


if __name__ == "__main__":
    main()
