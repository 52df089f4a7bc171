"""One optimization step of a network, and the tensors that are needed to resume its training."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from edgeseg.models.devices import has_native_bf16
from edgeseg.models.weights import (
    NETWORK_KEY_PREFIX,
    add_key_prefix,
    convert_to_channels_last,
    extract_prefixed_tensors,
)
from edgeseg.training.batches import Batch
from edgeseg.training.distributed import DistributedContext
from edgeseg.training.ema import ModelEma
from edgeseg.training.muon import Muon, is_muon_parameter
from edgeseg.training.recipes import TrainingRecipe

# These strings are stored in `last.safetensors`.
_OPTIMIZER_KEY_PREFIX = "optimiser."
_UNAVERAGED_KEY_PREFIX = "learning."
_EMA_STEP_COUNT_KEY = "averaged_steps"


def _create_optimizers(network: nn.Module, recipe: TrainingRecipe, pretrained: bool) -> list[Optimizer]:
    """Return AdamW and Muon. Each AdamW group has an `lr_scale`, which multiplies the recipe's learning rate."""
    adamw_parameters: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    muon_parameters = []
    for name, parameter in network.named_parameters():
        is_pretrained = pretrained and name.startswith("encoder.")
        if recipe.use_muon and not is_pretrained and is_muon_parameter(parameter):
            muon_parameters.append(parameter)
        else:
            learning_rate_scale = recipe.pretrained_learning_rate_scale if is_pretrained else 1.0
            weight_decay = recipe.weight_decay if parameter.ndim == 4 else 0.0
            adamw_parameters[learning_rate_scale, weight_decay].append(parameter)
    adamw_groups = [
        {"params": parameters, "lr_scale": learning_rate_scale, "weight_decay": weight_decay}
        for (learning_rate_scale, weight_decay), parameters in adamw_parameters.items()
    ]
    return [torch.optim.AdamW(adamw_groups, betas=recipe.betas, fused=True), Muon(muon_parameters, recipe.weight_decay)]


class TrainStep:
    """A network with its optimizers and, if the recipe uses one, its exponential moving average (EMA).

    Attributes:
        network: The network that the optimizers update.
        uses_bf16: Whether the forward pass runs in bf16.
    """

    def __init__(
        self, network: nn.Module, recipe: TrainingRecipe, pretrained: bool, distributed_context: DistributedContext
    ) -> None:
        self._recipe = recipe
        self._device = distributed_context.device
        self.network = convert_to_channels_last(network.to(self._device))
        self.uses_bf16 = has_native_bf16(self._device)
        self._optimizers = _create_optimizers(self.network, recipe, pretrained)
        self._distributed_network = distributed_context.wrap_network(self.network)
        self._ema = ModelEma(self.network) if recipe.use_ema else None

    @property
    def evaluation_network(self) -> nn.Module:
        """The network to validate and save: the EMA if there is one, and otherwise `network`."""
        return self._ema.network if self._ema else self.network

    def train_batch(self, batch: Batch, progress_fraction: float) -> Tensor:
        """Update the weights with the learning rate for `progress_fraction` (0 to 1), and return the batch's loss."""
        inputs = [batch.images] if batch.features is None else [batch.images, batch.features]
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self.uses_bf16):
            outputs = self._distributed_network(*inputs)
        return self.minimize_loss(self._recipe.loss(outputs, batch.masks, batch.distance_maps), progress_fraction)

    def minimize_loss(self, loss: Tensor, progress_fraction: float) -> Tensor:
        """Take one optimizer step on `loss`, and return it without its graph."""
        loss.backward()
        schedule_factor = self._recipe.schedule(progress_fraction)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group.get("lr_scale", 1.0) * self._recipe.learning_rate * schedule_factor
            optimizer.step()
            optimizer.zero_grad()
        if self._ema:
            self._ema.update_weights()
        return loss.detach()

    def _iterate_optimizer_states(self) -> Iterator[tuple[str, nn.Parameter, dict[str, Tensor]]]:
        """Yield the checkpoint key prefix, the parameter and the optimizer state for each parameter."""
        parameter_names = {parameter: name for name, parameter in self.network.named_parameters()}
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    key_prefix = f"{_OPTIMIZER_KEY_PREFIX}{parameter_names[parameter]}."
                    yield key_prefix, parameter, optimizer.state[parameter]

    def get_network_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that inference needs, by checkpoint key."""
        return add_key_prefix(NETWORK_KEY_PREFIX, self.evaluation_network.state_dict())

    def get_resume_tensors(self) -> dict[str, Tensor]:
        """Return the network tensors, the unaveraged weights and the optimizer states, by checkpoint key."""
        tensors = self.get_network_tensors()
        if self._ema:
            tensors |= add_key_prefix(_UNAVERAGED_KEY_PREFIX, self.network.state_dict())
            tensors[_EMA_STEP_COUNT_KEY] = torch.tensor(self._ema.step_count)
        for key_prefix, _, optimizer_state in self._iterate_optimizer_states():
            tensors |= add_key_prefix(key_prefix, optimizer_state)
        return tensors

    def load_resume_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the state that `get_resume_tensors` returned."""
        self.evaluation_network.load_state_dict(extract_prefixed_tensors(NETWORK_KEY_PREFIX, tensors))
        if self._ema:
            self.network.load_state_dict(extract_prefixed_tensors(_UNAVERAGED_KEY_PREFIX, tensors))
            self._ema.step_count = int(tensors[_EMA_STEP_COUNT_KEY])
        for key_prefix, parameter, optimizer_state in self._iterate_optimizer_states():
            for key, tensor in extract_prefixed_tensors(key_prefix, tensors).items():
                if tensor.ndim == 0:
                    optimizer_state[key] = tensor.to(self._device, copy=True)
                else:
                    # The fused optimizer iterates over raw memory, so each moment needs its parameter's layout.
                    optimizer_state[key] = torch.empty_like(parameter).copy_(tensor)
