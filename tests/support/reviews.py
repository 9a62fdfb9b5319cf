"""A text pipeline, a table of reviews for it, and its own answers to them."""

import io

import numpy as np
import pandas as pd

from sparsewire import storage


class Reviews:
    def __init__(self, folder, count=300):
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline

        from sparsewire.model.archive import package

        chance = np.random.default_rng(0)
        words = ["good", "bad", "late", "fine", "broken", "cheap", "café", "great"]
        self.frame = pd.DataFrame(
            {
                "review_id": 1000 + np.arange(count),
                "shop": np.repeat(["east", "north", "west"], count // 3),
                "date": pd.date_range("2024-01-01", periods=count),
                "text": [" ".join(chance.choice(words, 5)) for _ in range(count)],
            }
        )
        labels = np.where(self.frame.text.str.contains("bad"), "no", "yes")
        self.model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100))
        self.expected = self.model.fit(self.frame.text, labels).predict(self.frame.text)
        self.archive = str(folder / "reviews.tar.gz")
        package(self.model, self.archive)

    def write(self, folder, **more_columns):
        """As Hive partitions by shop, with several row groups in each file."""
        for shop, rows in self.frame.assign(**more_columns).groupby("shop"):
            rows.drop(columns="shop").to_parquet(
                body := io.BytesIO(), index=False, row_group_size=25
            )
            storage.write_bytes(f"{folder}/shop={shop}/part-0.parquet", body.getvalue())

    def check(self, table):
        """The table has each review's id, shop, date and answer."""
        assert list(table) == ["id", "shop", "date", "predicted_label"]
        assert table["id"].tolist() == self.frame.review_id.tolist()
        assert table["shop"].tolist() == self.frame.shop.tolist()
        assert table["date"].tolist() == self.frame.date.tolist()
        assert table["predicted_label"].tolist() == self.expected.tolist()
