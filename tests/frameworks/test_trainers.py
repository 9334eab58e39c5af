"""Training, saving, resuming and predicting under Lightning, Hugging Face's Trainer and PEFT."""

import lightning
import peft
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import gvi

torch.set_num_threads(1)
ROWS = 256
TOKENS = torch.randint(1, 12, (ROWS, 6), generator=torch.Generator().manual_seed(0))
LABELS = (TOKENS[:, 0] > 5).long()


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Embedding(12, 4), nn.Flatten(), nn.Linear(24, 2))
        self.validated = []

    def configure_optimizers(self):
        return gvi.NaturalGradient(self.parameters(), lr=0.02, rows=ROWS, steps=80, batch_size=32)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        state = self.trainer.optimizers[0].state
        self.validated.append(all(torch.equal(p, own["mean"]) for p, own in state.items()))

    def on_validation_start(self):
        self.trainer.optimizers[0].eval()

    on_train_epoch_end = on_validation_start


def test_lightning_accumulates_clips_and_resumes(tmp_path):
    batches = torch.utils.data.DataLoader(list(zip(TOKENS, LABELS)), 16)

    def fit(epochs, resume=None):
        model = Lit()
        trainer = lightning.Trainer(
            max_epochs=epochs,
            accumulate_grad_batches=2,
            gradient_clip_val=0.5,
            precision="bf16-mixed",
            accelerator="cpu",
            logger=False,
            enable_progress_bar=False,
            default_root_dir=tmp_path,
        )
        trainer.fit(model, batches, batches, ckpt_path=resume)
        assert all(model.validated)
        return trainer.optimizers[0].posterior(
            model.net
        ), trainer.checkpoint_callback.best_model_path

    whole, resumed = fit(10)[0], fit(10, fit(5)[1])[0]
    torch.testing.assert_close([resumed.mean, resumed.sd], [whole.mean, whole.sd])
    assert (resumed(TOKENS).mean(0).argmax(1) == LABELS).float().mean() > 0.97


class MeanInCheckpoints(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, optimizer, **_):
        if control.should_save:
            optimizer.eval()


@pytest.mark.parametrize("lora", [False, True])
def test_the_trainer_accumulates_and_resumes(lora, tmp_path):
    def network():
        torch.manual_seed(0)
        model = transformers.BertForSequenceClassification(
            transformers.BertConfig(
                vocab_size=12,
                hidden_size=32,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=32,
                initializer_range=0.2,
            )
        )
        return (
            peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=4)) if lora else model
        )

    def fit(resume=None):
        model = network()
        optimiser = gvi.NaturalGradient(
            model.parameters(), lr=0.01, rows=ROWS, steps=120, batch_size=32
        )
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            max_steps=120,
            save_steps=60,
            per_device_train_batch_size=16,
            gradient_accumulation_steps=2,
            bf16=True,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        data = [{"input_ids": x, "labels": y} for x, y in zip(TOKENS, LABELS)]
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=data,
            optimizers=(optimiser, None),
            callbacks=[MeanInCheckpoints()],
        )
        trainer.train(resume)
        return optimiser.posterior(model)

    whole, resumed = fit(), fit(str(tmp_path / "checkpoint-60"))
    torch.testing.assert_close([resumed.mean, resumed.sd], [whole.mean, whole.sd])
    assert not lora or all("lora_" in name or "classifier" in name for name in whole.sd)

    resumed.save(file := tmp_path / "posterior.safetensors")
    assert len(safetensors.torch.load_file(file)) == 2 * len(whole.sd)
    logits = gvi.Posterior.load(file, network())(input_ids=TOKENS).logits
    assert (logits.float().softmax(2).mean(0).argmax(1) == LABELS).float().mean() > 0.95
