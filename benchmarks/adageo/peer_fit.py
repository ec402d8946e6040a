"""Times GPy's GP-LVM on the points in an .npy file, and prints one line of JSON."""

import json
import sys
import timeit

import GPy
import numpy as np

points = np.load(sys.argv[1])
points = points - points.mean(0)
points /= points.std()


def fit(iterations):
    kernel = GPy.kern.Linear(9, ARD=True) + GPy.kern.RBF(9, ARD=True)
    model = GPy.models.GPLVM(points, 9, kernel=kernel)
    model.optimize(max_iters=iterations)
    return model


result = {n: min(timeit.repeat(lambda n=n: fit(n), number=1, repeat=2)) for n in (10, 100)}
# RBF alone, which is less work for GPy.
model = GPy.models.GPLVM(points, 9, kernel=GPy.kern.RBF(9, ARD=True))
latent = np.array(model.X[-1:])
result["jacobian"] = min(timeit.repeat(lambda: model.predict_jacobian(latent), number=1, repeat=3))
print(json.dumps(result))
