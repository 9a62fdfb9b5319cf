import numpy as np


class Threshold:
    n_features_in_ = 3
    classes_ = np.array(["no", "yes"])

    def __init__(self, weights):
        self.weights = weights

    def decision_function(self, X):
        return X @ np.array(self.weights)

    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 0).astype(int)]
