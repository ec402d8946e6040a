"""The optimizers in float64 NumPy, on one flat vector, as the paper writes them."""

import numpy as np


def flat(arrays):
    return np.concatenate([np.ravel(np.asarray(a, "float64")) for a in arrays])


def unit(vector):
    norm = np.linalg.norm(vector)
    return vector / norm if norm else vector


class Oracle:
    """Holds θ and d. The optimizers hold φ, which `step` returns."""

    def __init__(self, weights, lookahead=0.0, restart=True):
        self.theta = flat(weights)
        self.d = np.zeros_like(self.theta)
        self.lookahead, self.restart = lookahead, restart

    @property
    def phi(self):
        return self.theta + self.lookahead * self.d

    def step(self, gradients, rate, weight_decay=0.0):
        decay = rate * weight_decay * self.phi
        self.move(gradients, rate)
        self.theta = self.theta - decay
        return self.phi


class ColdLangevin(Oracle):
    """SGLD at zero temperature, with two examples and a N(0, 10²) prior."""

    def move(self, gradients, rate):
        self.theta = self.theta + rate / 2 * (-self.theta / 100 - 2 * flat(gradients))


class SGeO(Oracle):
    def move(self, gradients, rate, turn=1.0, uphill=0.9999):
        g, d = unit(flat(gradients)), unit(self.d)
        self.gamma = 1 + turn * g @ d
        if self.restart and (g @ d > uphill or not g.any()):
            self.d = -rate * g
        else:
            self.d = rate * (self.gamma * d - turn * g)
        self.theta = self.theta + self.d


class AnnealedSGeO(SGeO):
    log_step_scale = 0.0

    def move(self, gradients, rate):
        super().move(gradients, rate * np.exp(self.log_step_scale))
        gain, cosine = min(0.05, 0.25 / np.sqrt(self.theta.size)), self.gamma - 1
        self.log_step_scale = np.clip(self.log_step_scale + gain * (0.1 - cosine), -12, 0)


class GeO(Oracle):
    def __init__(self, weights, alpha, **options):
        super().__init__(weights, **options)
        self.alpha = alpha

    def move(self, gradients, rate):
        g, along, phi = flat(gradients), unit(self.d), self.phi
        self.gamma = 1 - unit(g) @ along
        if self.restart and g @ along > 0:
            # The secant through the slopes at the last two points, along d.
            before, now = min(self.last_gradient @ along, 0), g @ along
            overshoot = (phi - self.last_phi) @ along * now / (now - before)
            self.theta = phi - rate * g - max(overshoot - rate * now, 0) * along
            self.d = np.zeros_like(g)
        else:
            self.d = self.alpha * self.gamma * self.d - rate * g
            self.theta = self.theta + self.d
        self.last_gradient = g
        self.last_phi = phi

    def step(self, gradients, rate, weight_decay=0.0):
        decay = rate * weight_decay * self.phi
        result = super().step(gradients, rate, weight_decay)
        self.last_phi = self.last_phi - decay  # decay is no part of the move
        return result


class WhitenedSGeO(SGeO):
    """For weights of the given shapes. It forms each kernel's whole n x n whitening matrix."""

    MATRICES = {(2, 3, 4): (6, 4)}

    def __init__(self, weights, rank=32, restart=True, anneal=False):
        super().__init__(weights, lookahead=2.0, restart=restart)
        self.rank, self.count, self.log_gain = rank, 0, 0.0
        self.anneal = anneal
        self.states = [{} for _ in weights]

    def mean(self, state, name, value):
        """The running mean, as Adam corrects it."""
        state[name] = 0.95 * state.get(name, 0) + 0.05 * value
        return state[name] / (1 - 0.95**self.count)

    def whiten(self, g, state):
        n, m = g.shape
        r = min(self.rank, n, 8 * m)
        q = state.get("q", np.linalg.qr(np.random.RandomState(0).normal(size=(n, r)))[0])
        others = np.eye(n) - q @ q.T
        energies = self.mean(state, "energies", np.sum((q.T @ g) ** 2, axis=1))
        rest = self.mean(state, "rest", np.sum((others @ g) ** 2) / max(n - r, 1))
        floor = 1e-3 * (energies.sum() + (n - r) * rest) / n + 1e-16
        whitener = q / np.sqrt(energies + floor) @ q.T + (n > r) * others / np.sqrt(rest + floor)
        u = np.sqrt(m) * whitener @ g
        evened = u / np.sqrt(state.get("last rows", np.ones(n)) + 1e-2)[:, None]
        state["last rows"] = self.mean(state, "rows", np.mean(u**2, axis=1))
        if self.count <= 8 or self.count % 4 == 0:
            state["q"] = np.linalg.qr(q + 0.25 * g @ g.T @ q / (energies + floor))[0]
        return evened / np.sqrt(self.mean(state, "columns", np.mean(evened**2, axis=0)) + 1e-16)

    def move(self, gradients, rate):
        self.count += 1
        root_size, norm = np.sqrt(self.theta.size), np.linalg.norm(flat(gradients))
        directions = []
        for gradient, state in zip(gradients, self.states, strict=True):
            g = np.asarray(gradient, "float64") * (root_size / norm if norm else 0)
            if g.ndim < 2:
                directions.append(2 * g / np.sqrt(self.mean(state, "squares", g**2) + 1e-16))
            elif len(g) > 1024:  # an embedding table
                squares = self.mean(state, "columns", np.mean(g**2, axis=1))
                directions.append(g / np.sqrt(squares + 1e-16)[:, None])
            else:
                directions.append(
                    self.whiten(g.reshape(self.MATRICES.get(g.shape, g.shape)), state)
                )
        u = flat(directions)
        cosine = unit(u) @ unit(self.d)
        length = rate * np.exp(self.log_gain) * min(np.linalg.norm(u), root_size)
        super().move(directions, length, turn=0.5, uphill=0.5)
        annealing = self.anneal and np.exp(self.log_gain) > 0.1
        change = -0.03 * np.sign(cosine) if annealing else 0.05 * (0.3 - cosine)
        self.log_gain = np.clip(self.log_gain + change, -12, 0)
