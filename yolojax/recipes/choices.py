"""What `init` chooses for a project's cfg: its recipe, input, batch and length."""

from yolojax.cfg.build import Cfg, read_cfg
from yolojax.cfg.edits import with_length
from yolojax.dataset.dataset import Dataset
from yolojax.diagnostics import Problems, counted
from yolojax.recipes import recipe_of, recipes_for
from yolojax.recipes.input_size import with_fitted_input
from yolojax.tiling.statistics import iterations_for, statistics_of


def suits_tuned(cfg: Cfg) -> bool:
    """Unless the cfg names another recipe, or has been given a key that this one would ignore."""
    if named := cfg.sections[0].value("recipe"):
        return named == "tuned"
    recipes, tuned, darknet = recipes_for(cfg.network.graph), Problems(), Problems()
    recipes["tuned"].check(cfg, tuned)
    recipes["darknet"].check(cfg, darknet)
    return len(tuned) <= len(darknet)


def with_recipe(cfg: Cfg) -> Cfg:
    draft = cfg.draft()
    if suits_tuned(cfg):
        draft[0].adjust("recipe", "tuned")
    return cfg.revised(draft)


def fitted_detector(cfg: Cfg, train: Dataset) -> tuple[Cfg, list[str]]:
    """With notes for the user."""
    own_size = cfg.network.batching.size
    with Problems().collecting():  # the file may only be whole with its overrides
        own_size = read_cfg(cfg.path).network.batching.size
    cfg, notes = with_fitted_input(cfg, train)
    fitted = recipe_of(cfg.network.graph).fit_project(cfg, train, own_size)
    before, after = cfg.network.batching, fitted.network.batching
    if after.images < before.images:
        notes.append(f"Took batch={after.images}, so that an epoch of few images has more updates")
    if after.mini_batch < min(before.mini_batch, after.images):
        notes.append(f"Took {after.mini_batch} images at a time, to save memory at this size")
    return fitted, notes


def with_usual_length(cfg: Cfg, train: Dataset) -> Cfg:
    """`cfg` has Darknet's rule of thumb."""
    length = recipe_of(cfg.network.graph).usual_length(cfg.network, train)
    return with_length(cfg, length, "init")


def with_epochs(cfg: Cfg, train: Dataset, epochs: int) -> Cfg:
    return with_length(cfg, iterations_for(epochs, cfg.network, train), "--epochs")


def describe_length(cfg: Cfg, train: Dataset) -> str:
    length, batch = cfg.network.schedule.max_batches, cfg.network.batching.images
    epochs = round(length * batch / statistics_of(cfg.network, train).images)
    return f"max_batches={length}, which is {counted(epochs, 'epoch')} at batch={batch}"
