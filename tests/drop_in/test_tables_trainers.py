"""nn.Tables and its twin in the libraries that run the training loop."""

import pytest
import torch
from accelerate import Accelerator
from support.twins import assert_as_twin, batch
from torch.utils.data import DataLoader

import lossext.torch
from lossext.torch import nn


def loader():
    """It turns the tuple of ids and offsets into a list."""
    return DataLoader([batch(step) for step in range(4)], batch_size=None)


def clip_(model, norm):
    """torch's own clipping refuses the twin's gradients."""
    lossext.torch.clip_grad_norm_(model.parameters(), norm)


def test_accelerate(tmp_path):
    def fit(model):
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
        optimizers = model.tables.optimizer, torch.optim.Adam(model.head.parameters())
        prepared, batches, *optimizers = accelerator.prepare(model, loader(), *optimizers)
        for epoch in range(3):
            for features in batches:
                with accelerator.accumulate(prepared):
                    accelerator.backward(prepared(features))
                    if accelerator.sync_gradients and isinstance(model.tables, nn.Tables):
                        accelerator.clip_grad_norm_(model.parameters(), 0.1)
                    elif accelerator.sync_gradients:
                        clip_(model, 0.1)
                    for optimizer in optimizers:
                        optimizer.step()
                        optimizer.zero_grad()
            if epoch < 2:  # so the second epoch is undone
                (accelerator.load_state if epoch else accelerator.save_state)(tmp_path)

    assert_as_twin(fit, 5e-6)


@pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore:.*LeafSpec")
def test_lightning(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Task(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, features):
            return self.model(features)

        def configure_optimizers(self):
            optimizer = self.model.tables.optimizer
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

        def configure_gradient_clipping(self, optimizer, gradient_clip_val, **options):
            if isinstance(self.model.tables, nn.Tables):
                self.clip_gradients(optimizer, gradient_clip_val, **options)
            else:
                clip_(self.model.tables, gradient_clip_val)

    def fit(model):
        quiet = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
        )
        model.head.requires_grad_(False)
        path = tmp_path / "checkpoint"
        for epochs in (1, 2):
            trainer = lightning.Trainer(
                max_epochs=epochs, accumulate_grad_batches=2, gradient_clip_val=0.1, **quiet
            )
            trainer.fit(Task(model), loader(), ckpt_path=path if epochs > 1 else None)
            trainer.save_checkpoint(path)
            for state in model.tables.optimizer.state.values():
                state["sum"].zero_()  # for the checkpoint to restore

    assert_as_twin(fit, 5e-6)
