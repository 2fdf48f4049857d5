"""A few lines of WordNet's format, word vectors, and tiny encoders."""

import transformers

from tests.evaluation import fakes

SYNSETS = {
    "noun": [["film", "movie", "moving_picture"], ["goose", "fathead"], ["plot", "secret_plan"]],
    "verb": [["film", "shoot"], ["plot", "diagram"]],
    "adj": [["great", "outstanding(a)", "fine"], ["awful", "dire"]],
    "adv": [["greatly"]],
}
VECTORS = "great 1 0 0\nfine 0.9 0.3 0\nfilm 0.6 0.8 0\ngreatly 0.99 0 0.1\nslow 0 0 1\n"


def write_wordnet(folder):
    folder.mkdir(parents=True)
    for kind, synsets in SYNSETS.items():
        data, index = "  1 a licence line\n", {}
        for lemmas in synsets:
            for lemma in lemmas:
                index.setdefault(lemma.split("(")[0], []).append(f"{len(data):08}")
            words = " ".join(f"{lemma} 0" for lemma in lemmas)
            data += f"{len(data):08} 00 {kind[0]} {len(lemmas):02x} {words} 000 | a gloss\n"
        lines = (f"{w} x {len(at)} 1 @ {len(at)} 0 {' '.join(at)}  \n" for w, at in index.items())
        (folder / f"data.{kind}").write_bytes(data.encode())
        (folder / f"index.{kind}").write_text("  1 a licence line\n" + "".join(lines))
        (folder / f"{kind}.exc").write_text("geese goose\n" * (kind == "noun"))
    return folder


def write_all(folder):
    (folder / "vectors.txt").write_text(VECTORS)
    config = fakes.bert_config(initializer_range=0.05)
    encoder = fakes.save(transformers.BertForMaskedLM(config), folder / "encoder")
    return {
        "wordnet": write_wordnet(folder / "wordnet"),
        "vectors": folder / "vectors.txt",
        "sentence_encoder": encoder,
        "masked_lm": encoder,
    }
