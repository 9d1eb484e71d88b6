"""The published formulas of Qwen3.5, Qwen4 and their MTP heads, in numpy and in doubles.

transformers ignores Qwen3.5's MTP head, so this is the reference for it. It reads Hugging Face's weights.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .model import NGRAM_TABLE, Indexer, Model, Ngrams
from .ngrams import histories

Rows = NDArray[np.float64]
Mask = NDArray[np.bool_]


def sigmoid(x: Rows) -> Rows:
    return np.asarray(1 / (1 + np.exp(-x)))


def silu(x: Rows) -> Rows:
    return x * sigmoid(x)


def relu(x: Rows) -> Rows:
    return np.maximum(x, 0)


def signed_root(x: Rows) -> Rows:
    return np.asarray(np.sign(x) * np.sqrt(np.maximum(np.abs(x), 1e-6)))


def softmax(x: Rows) -> Rows:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def rms_normed(x: Rows, epsilon: float) -> Rows:
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon))


def rope(x: Rows, base: float, dims: int, step: int = 1) -> Rows:
    """Turns the first `dims` of [tokens, heads, head_dim], whose positions are `step` apart from 0 on."""
    pairs = dims // 2
    angles = step * np.arange(len(x))[:, None, None] * base ** (-np.arange(pairs) / pairs)
    a, b, rest = np.split(x, [pairs, 2 * pairs], axis=-1)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)


def causal_convolution(x: Rows, weights: Rows, dilation: int = 1) -> Rows:
    """Of [tokens, channels], each channel alone. The last of [channels, 1, taps] is the token's own."""
    taps = weights.shape[-1]
    padded = np.pad(x, (((taps - 1) * dilation, 0), (0, 0)))
    return np.asarray(
        np.sum([weights[:, 0, i] * padded[i * dilation :][: len(x)] for i in range(taps)], axis=0)
    )


def best_blocks(scores: Rows, block: int, budget: int) -> Mask:
    """From [tokens, blocks] to the [tokens, tokens] that each sees. Of equal blocks, the earlier wins.

    A token sees the best of the blocks that are whole once it is counted, and every token after them all.
    """
    tokens = np.arange(len(scores))
    is_whole = np.arange(len(scores) // block + 1) < (tokens[:, None] + 1) // block
    order = np.argsort(-np.where(is_whole, np.pad(scores, ((0, 0), (0, 1))), -np.inf), kind="stable")
    is_seen = (np.argsort(order) < budget // block) | ~is_whole
    return np.tril(is_seen[:, tokens // block])


def attend(q: Rows, k: Rows, v: Rows, causal: bool, visible: Mask | bool = True) -> Rows:
    """Each is [tokens, heads, head_dim], and so is the result; k and v may have fewer heads."""
    rows, heads, head_dim = q.shape
    k, v = (np.repeat(x, heads // x.shape[1], axis=1).swapaxes(0, 1) for x in (k, v))
    scores = q.swapaxes(0, 1) @ k.swapaxes(1, 2) / np.sqrt(head_dim)
    if causal:
        scores = np.where(np.tri(rows, dtype=bool) & visible, scores, -np.inf)
    return (softmax(scores) @ v).swapaxes(0, 1)


class Forward:
    def __init__(self, model: Model) -> None:
        self.spec = model.spec
        self.hashes, self.end_of_text = model.ngram_hashes(), model.end_of_text
        self.w = {name.removesuffix(".weight"): w.astype(np.float64) for name, w in model.weights.items()}

    def hidden(self, tokens: Sequence[int]) -> Rows:
        """What the heads read: the states after the final norm, or Qwen4's [tokens, streams, hidden]."""
        s, x = self.spec, self.w["embed_tokens"][list(tokens)]
        if s.streams:
            x = np.repeat(x[:, None], s.streams.count, axis=1)
        for layer in range(s.layers):
            if s.ngrams and layer in s.ngrams.layers:
                x = x + self._ngrams(f"layers.{layer}.ple.", s.ngrams, x, self._table_rows(layer, tokens))
            x = self._layer(f"layers.{layer}.", x, s.is_recurrent(layer))
        return x if s.streams else self._norm("norm", x)

    def mtp_hidden(self, hidden: Rows, next_tokens: Sequence[int]) -> Rows:
        """Row t joins hidden[t] to next_tokens[t], and its logits are for the token after that."""
        embedded = self._norm("mtp.pre_fc_norm_embedding", self.w["embed_tokens"][list(next_tokens)])
        hidden = self._norm("mtp.pre_fc_norm_hidden", hidden)
        if self.spec.streams:
            x = (embedded @ self.w["mtp.fc_embedding"].T)[:, None] + hidden @ self.w["mtp.fc_hidden"].T
            return self._layer("mtp.layers.0.", x, False)
        x = np.hstack([embedded, hidden]) @ self.w["mtp.fc"].T
        return self._norm("mtp.norm", self._layer("mtp.layers.0.", x, False))

    def logits(self, hidden: Rows, mtp: bool = False) -> Rows:
        """Of rows from `hidden()`, or with `mtp` from `mtp_hidden()`."""
        if self.spec.streams:
            at = "mtp.hyper_connection_mixer." if mtp else "hyper_connection_mixer."
            hidden = self._mixed(at, self._norm(at + "hc_norm", hidden))
        return hidden @ self.w["embed_tokens" if self.spec.tied else "lm_head"].T

    def _norm(self, name: str, x: Rows) -> Rows:
        """Over the last axis. Heads share their weights, and streams have their own."""
        return (1 + self.w[name].reshape(-1, x.shape[-1])) * rms_normed(x, self.spec.epsilon)

    def _layer(self, at: str, x: Rows, recurrent: bool) -> Rows:
        def mixer(u: Rows) -> Rows:
            return (
                self._delta_net(at + "linear_attn.", u)
                if recurrent
                else self._attention(at + "self_attn.", u)
            )

        def feed_forward(u: Rows) -> Rows:
            return self._experts(at + "mlp.", u) if self.spec.experts else self._mlp(at + "mlp.", u)

        if self.spec.streams:
            x = x + self._through_streams(at + "attn_hyper_connection.", x, mixer)
            return x + self._through_streams(at + "mlp_hyper_connection.", x, feed_forward)
        x = x + mixer(self._norm(at + "input_layernorm", x))
        return x + feed_forward(self._norm(at + "post_attention_layernorm", x))

    def _through_streams(self, at: str, x: Rows, sublayer: Callable[[Rows], Rows]) -> Rows:
        """The sublayer reads one mix of the streams, and each stream gets its own multiple of the result."""
        normed = self._norm(at + "hc_norm", x)
        shares = 2 * sigmoid(self._from_streams(at + "block_inject_weight", normed))
        return shares[:, :, None] * sublayer(self._mixed(at, normed))[:, None]

    def _mixed(self, at: str, normed: Rows) -> Rows:
        low = silu(self._from_streams(at + "input_mix_weight_down", normed))
        gates = sigmoid(low @ self.w[at + "input_mix_weight_up"].T).reshape(normed.shape)
        return np.asarray((gates * normed).mean(axis=1))

    def _from_streams(self, name: str, normed: Rows) -> Rows:
        return np.asarray(normed.reshape(len(normed), -1) @ self.w[name].T / normed.shape[1])

    def _table_rows(self, layer: int, tokens: Sequence[int]) -> Rows:
        constants = self.hashes[layer]
        rows = constants.rows(histories(tokens, len(constants.multipliers), self.end_of_text))
        return self.w[f"layers.{layer}.{NGRAM_TABLE}"][rows].reshape(len(tokens), -1)

    def _ngrams(self, at: str, ngrams: Ngrams, x: Rows, rows: Rows) -> Rows:
        keys = self._norm(at + "norm_key", (rows @ self.w[at + "key_proj"].T).reshape(x.shape))
        match = (keys * self._norm(at + "norm_query", x)).sum(-1, keepdims=True) / np.sqrt(x.shape[-1])
        gated = sigmoid(signed_root(match)) * (rows @ self.w[at + "value_proj"].T)[:, None]
        normed = self._norm(at + "norm_conv", gated).reshape(len(x), -1)
        return gated + silu(causal_convolution(normed, self.w[at + "conv1d"], ngrams.longest)).reshape(
            x.shape
        )

    def _visible(self, at: str, index: Indexer, u: Rows) -> Mask:
        s, blocks = self.spec, len(u) // index.block
        projected = (u @ self.w[at + "index_qk_proj"].T).reshape(len(u), index.heads + 1, index.head_dim)
        q, k = np.split(projected, [index.heads], axis=1)
        pooled = k[: blocks * index.block].reshape(blocks, index.block, 1, index.head_dim).mean(axis=1)
        q = rope(self._norm(at + "q_layernorm", q), s.rope_base, s.rotary_dims)
        k = rope(self._norm(at + "k_layernorm", pooled), s.rope_base, s.rotary_dims, step=index.block)
        return best_blocks(relu(q @ k[:, 0].T).sum(axis=1), index.block, index.budget)

    def _attention(self, at: str, u: Rows) -> Rows:
        s, rows = self.spec, len(u)
        q, gate = np.split((u @ self.w[at + "q_proj"].T).reshape(rows, s.heads, -1), 2, axis=-1)
        k, v = ((u @ self.w[at + name].T).reshape(rows, s.kv_heads, -1) for name in ("k_proj", "v_proj"))
        q, k = self._norm(at + "q_norm", q), self._norm(at + "k_norm", k)
        q, k = (rope(x, s.rope_base, s.rotary_dims) for x in (q, k))
        visible = self._visible(at + "indexer.", s.indexer, u) if s.indexer else True
        mixed = attend(q, k, v, causal=True, visible=visible)
        return np.asarray((mixed * sigmoid(gate)).reshape(rows, -1) @ self.w[at + "o_proj"].T)

    def _delta_net(self, at: str, u: Rows) -> Rows:
        s, rows = self.spec, len(u)
        p, z, a, b = (u @ self.w[f"{at}in_proj_{name}"].T for name in ("qkv", "z", "a", "b"))
        c = silu(causal_convolution(p, self.w[at + "conv1d"]))
        q, k, v = np.split(c.reshape(rows, -1, s.delta_dim), [s.key_heads, 2 * s.key_heads], axis=1)
        q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6) for x in (q, k))
        q, k = (np.repeat(x, s.value_heads // s.key_heads, axis=1) for x in (q / np.sqrt(s.delta_dim), k))
        decay = np.exp(-np.exp(self.w[at + "A_log"]) * np.logaddexp(0, a + self.w[at + "dt_bias"]))
        state, out = np.zeros((s.value_heads, s.delta_dim, s.delta_dim)), np.empty_like(v)
        for t in range(rows):
            state *= decay[t, :, None, None]
            error = sigmoid(b[t])[:, None] * (v[t] - np.einsum("hkv,hk->hv", state, k[t]))
            state += k[t, :, :, None] * error[:, None, :]
            out[t] = np.einsum("hkv,hk->hv", state, q[t])
        gate = sigmoid(z) if s.sigmoid_gate else silu(z)
        gated = (self.w[at + "norm"] * rms_normed(out, s.epsilon)).reshape(rows, -1) * gate
        return np.asarray(gated @ self.w[at + "out_proj"].T)

    def _mlp(self, at: str, u: Rows) -> Rows:
        gate, up, down = (self.w[f"{at}{name}_proj"] for name in ("gate", "up", "down"))
        return (silu(u @ gate.T) * (u @ up.T)) @ down.T

    def _experts(self, at: str, u: Rows) -> Rows:
        shares = softmax(u @ self.w[at + "gate"].T)
        shares[shares < np.sort(shares)[:, [-self.spec.experts_used]]] = 0
        if self.spec.renormalised:
            shares /= shares.sum(-1, keepdims=True)
        out = sigmoid(u @ self.w[at + "shared_expert_gate"].T) * self._mlp(at + "shared_expert.", u)
        for expert in range(self.spec.experts):
            gate, up = np.split(u @ self.w[at + "experts.gate_up_proj"][expert].T, 2, axis=-1)
            out += shares[:, [expert]] * ((silu(gate) * up) @ self.w[at + "experts.down_proj"][expert].T)
        return out
