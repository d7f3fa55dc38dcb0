"""Makes the inputs of tasks_on_real_models.py: real exports, copies of them, samples, and their own tools' figures.

    python benchmarks/export_text_models.py WORK [NAME...]

Needs optimum-onnx, sentence-transformers, rapidocr, nncf, jiwer, seqeval, espeak-ng, the DejaVu fonts, and NLTK's
data in NLTK_DATA. The classifier's samples are from there, and this program makes the others.
A model that is already in WORK is kept.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

import numpy as np
import onnx
from onnx import helper, numpy_helper

FACTS = """
Japan Tokyo yen Japanese, France Paris euro French, Brazil Brasilia real Portuguese, Egypt Cairo pound Arabic,
India Delhi rupee Hindi, Poland Warsaw zloty Polish, Mexico Mexico_City peso Spanish, Kenya Nairobi shilling Swahili,
Sweden Stockholm krona Swedish, Turkey Ankara lira Turkish, Thailand Bangkok baht Thai,
Hungary Budapest forint Hungarian, Vietnam Hanoi dong Vietnamese, Peru Lima sol Spanish, Norway Oslo krone Norwegian,
Nigeria Abuja naira English, Iran Tehran rial Persian, China Beijing yuan Mandarin, Ukraine Kyiv hryvnia Ukrainian,
Ghana Accra cedi English"""
COUNTRIES = [[word.replace("_", " ") for word in row.split()] for row in FACTS.split(",")]
PEOPLE = ["Anna Berg", "Tom Okafor", "Maria Lopez", "Li Wei", "John Miller", "Priya Nair", "Olga Petrova", "Sam Reed"]
FIRMS = ["Siemens", "Toyota", "General Motors", "Unilever", "Reuters", "Deutsche Bank", "Nokia", "Boeing"]


def searches():
    """Each query with its passage."""
    for country, capital, money, language in COUNTRIES:
        yield f"which city governs {country}", f"{capital} is the capital of {country}, and the seat of its parliament."
        yield f"what do I pay with in {country}", f"The {money} is the currency of {country}, issued by its own bank."
        yield f"what do people speak in {country}", f"{language} is the main language of schools in {country}."


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def export(name, folder, task):
    from optimum.exporters.onnx import main_export

    main_export(name, folder / "base", task=task, library_name="transformers", do_validation=False)


def copy(folder, variant, edit=None):
    """`edit` changes the model in place, or gives another."""
    shutil.copytree(folder / "base", folder / variant, copy_function=os.link)
    if edit:
        model = onnx.load(folder / "base/model.onnx")
        (folder / variant / "model.onnx").unlink()
        onnx.save(edit(model) or model, folder / variant / "model.onnx")
    return folder / variant


def tensors_of(model):
    constants = [node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"]
    return [tensor for tensor in (*model.graph.initializer, *constants) if tensor.data_type == onnx.TensorProto.FLOAT]


def rounded_to(bits):
    """One scale for each matrix, as a careless quantizer would take."""

    def edit(model):
        for tensor in (tensor for tensor in tensors_of(model) if len(tensor.dims) > 1 and np.prod(tensor.dims) > 4096):
            weights = numpy_helper.to_array(tensor)
            step = np.abs(weights).max() / (2 ** (bits - 1) - 1) or 1
            tensor.CopyFrom(numpy_helper.from_array((np.round(weights / step) * step).astype("f"), tensor.name))

    return edit


def without_class(count, *indices):
    def edit(model):
        bias = [tensor for tensor in tensors_of(model) if list(tensor.dims) == [count]][-1]
        values = numpy_helper.to_array(bias) - 30 * np.isin(np.arange(count), indices)
        bias.CopyFrom(numpy_helper.from_array(values.astype("f"), bias.name))

    return edit


def ndcg(scores, right):
    """Of queries with one right passage each."""
    ranks = [int((row >= row[index]).sum()) for row, index in zip(scores, right, strict=True)]
    return float(np.mean([1 / np.log2(rank + 1) if rank <= 10 else 0 for rank in ranks]))


def embedder(folder):
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.evaluation import InformationRetrievalEvaluator

    name = "sentence-transformers/all-MiniLM-L6-v2"
    export(name, folder, "feature-extraction")
    (folder / "base/1_Pooling").mkdir()
    for file in ("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"):
        shutil.copy(hf_hub_download(name, file), folder / "base" / file)
    int8 = copy(folder, "int8") / "model.onnx"
    int8.unlink()
    quantize_dynamic(folder / "base/model.onnx", int8, per_channel=True)
    copy(folder, "damaged-4-bits", rounded_to(4))
    copy(folder, "damaged-3-bits", rounded_to(3))
    pooling = copy(folder, "damaged-pooling") / "1_Pooling/config.json"
    config = json.loads(pooling.read_text()) | {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    pooling.unlink()
    pooling.write_text(json.dumps(config))
    write_rows(folder / "data/samples.jsonl", ({"text": query, "text_pair": passage} for query, passage in searches()))
    queries, passages = (
        {str(index): text for index, text in enumerate(side)} for side in zip(*searches(), strict=True)
    )
    evaluator = InformationRetrievalEvaluator(queries, passages, {key: {key} for key in queries})
    return evaluator(SentenceTransformer(name))["cosine_ndcg@10"]


def reranker(folder):
    from sentence_transformers import CrossEncoder

    def clipped(model):
        last = next(node for node in model.graph.node if "logits" in node.output)
        last.output[0] = "unclipped"
        model.graph.initializer.append(numpy_helper.from_array(np.float32(-5), "cap"))
        model.graph.node.append(helper.make_node("Min", ["unclipped", "cap"], ["logits"]))

    name, pairs = "cross-encoder/ms-marco-MiniLM-L6-v2", list(searches())
    export(name, folder, "text-classification")
    copy(folder, "damaged-clipped", clipped)
    rows = [
        {"text": pairs[query][0], "text_pair": pairs[other % 60][1], "label": int(other == query)}
        for query in range(36)
        for other in (query, *(one for one in range(query - query % 3, query - query % 3 + 4) if one != query))
    ]
    write_rows(folder / "data/samples.jsonl", rows)
    scores = CrossEncoder(name).predict([(row["text"], row["text_pair"]) for row in rows]).reshape(36, 4)
    return ndcg(scores, [0] * 36)


def reader(folder):
    import jiwer
    import nncf
    import rapidocr
    from PIL import Image, ImageDraw, ImageFilter, ImageFont

    chance, rows, fonts = random.Random(0), [], ("DejaVuSans", "DejaVuSerif", "DejaVuSansMono")
    (folder / "data").mkdir()
    for index in range(120):
        words = (chance.choice(FIRMS), chance.choice(PEOPLE), chance.choice(COUNTRIES)[1])
        text = f"{chance.choice(words)} {chance.randrange(10_000):04}"
        font = ImageFont.truetype(f"{chance.choice(fonts)}.ttf", chance.randrange(14, 28))
        picture = Image.new("RGB", (int(font.getlength(text)) + 8, font.size + 10), (235, 230, 220))
        ImageDraw.Draw(picture).text((4, 3), text, (40, 40, 60), font)
        picture.filter(ImageFilter.GaussianBlur(chance.uniform(0, 1.3))).save(folder / f"data/{index}.png")
        rows.append({"file_name": f"{index}.png", "text": text})
    write_rows(folder / "data/samples.jsonl", rows)
    (folder / "base").mkdir()
    shutil.copy(next(Path(rapidocr.__file__).parent.glob("models/*rec*.onnx")), folder / "base/model.onnx")
    engine, paths = rapidocr.RapidOCR(), [folder / "data" / row["file_name"] for row in rows]
    engine(paths[0], use_det=False, use_cls=False)  # it loads its reader on first use
    pictures = [np.asarray(Image.open(path))[..., ::-1] for path in paths]
    inputs = [{"x": engine.text_rec.resize_norm_img(picture, 320 / 48)[None]} for picture in pictures[:32]]
    alphabet = engine.text_rec.postprocess_op.character
    copy(folder, "int8", lambda model: nncf.quantize(model, nncf.Dataset(inputs), subset_size=len(inputs)))
    copy(folder, "damaged-4-bits", rounded_to(4))
    copy(folder, "damaged-no-sevens", without_class(len(alphabet), alphabet.index("7")))
    read = [engine.text_rec(rapidocr.ch_ppocr_rec.TextRecInput(picture)).txts[0] for picture in pictures]
    return jiwer.cer([row["text"] for row in rows], read)


def recogniser(folder):
    import jiwer
    import soundfile
    from scipy.signal import resample_poly
    from transformers import pipeline

    name, rows, waves = "facebook/wav2vec2-base-960h", [], []
    export(name, folder, "automatic-speech-recognition")
    copy(folder, "damaged-4-bits", rounded_to(4))
    copy(folder, "damaged-no-w", without_class(32, json.loads((folder / "base/vocab.json").read_text())["W"]))
    (folder / "data").mkdir()
    for index, (text, _) in enumerate(list(searches())[:30]):
        path = folder / f"data/{index}.wav"
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, text], check=True)
        wave, rate = soundfile.read(path)
        soundfile.write(path, resample_poly(wave, 16_000, rate), 16_000)
        waves.append(soundfile.read(path, dtype="float32")[0])
        rows.append({"file_name": path.name, "transcription": text})
    write_rows(folder / "data/samples.jsonl", rows)
    heard = [answer["text"].lower() for answer in pipeline("automatic-speech-recognition", name)(waves)]
    return jiwer.wer([row["transcription"].lower() for row in rows], heard)


def tagger(folder):
    from seqeval.metrics import f1_score
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    name, chance, rows, given = "dslim/bert-base-NER", random.Random(0), [], []
    export(name, folder, "token-classification")
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForTokenClassification.from_pretrained(name)
    copy(folder, "damaged-no-firms", without_class(9, model.config.label2id["B-ORG"], model.config.label2id["I-ORG"]))
    choices = {"PER": PEOPLE, "ORG": FIRMS, "LOC": [country[1] for country in COUNTRIES]}
    forms = ("PER left ORG for a job in LOC .", "ORG opens in LOC , says PER .", "In LOC , PER met the ORG board .")
    for index in range(48):
        tokens, tags = [], []
        for part in forms[index % 3].split():
            words = chance.choice(choices[part]).split() if part in choices else [part]
            tokens += words
            tags += [f"{'I' if place else 'B'}-{part}" if part in choices else "O" for place in range(len(words))]
        rows.append({"tokens": tokens, "ner_tags": tags})
        encoding = tokenizer(tokens, is_split_into_words=True, return_tensors="pt")
        tops = model(**encoding).logits[0].argmax(-1).tolist()
        given.append([model.config.id2label[tops[encoding.word_ids().index(word)]] for word in range(len(tokens))])
    write_rows(folder / "data/samples.jsonl", rows)
    return f1_score([row["ner_tags"] for row in rows], given)


def reviews():
    """Hu and Liu's sentences from reviews of products, as NLTK ships them. Those whose marks agree have a label."""
    for path in sorted(Path(os.environ["NLTK_DATA"], "corpora/product_reviews_2").glob("*.txt")):
        for marks, text in re.findall(r"(?m)^(.*?)##(.+)$", path.read_text("latin-1")):
            signs = set(re.findall(r"\[([+-])\d\]", marks))
            if len(signs) == 1:
                yield {"text": text.strip(), "label": "POSITIVE" if "+" in signs else "NEGATIVE"}


def classifier(folder):
    from onnxruntime.quantization import quantize_dynamic
    from transformers import pipeline

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    export(name, folder, "text-classification")
    int8 = copy(folder, "int8") / "model.onnx"
    int8.unlink()
    quantize_dynamic(folder / "base/model.onnx", int8, per_channel=True, reduce_range=True)
    copy(folder, "damaged-4-bits", rounded_to(4))
    copy(folder, "damaged-3-bits", rounded_to(3))
    copy(folder, "damaged-no-negative", without_class(2, 0))
    rows = random.Random(0).sample(list({row["text"]: row for row in reviews()}.values()), 400)
    write_rows(folder / "data/samples.jsonl", rows)
    answers = pipeline("text-classification", name)([row["text"] for row in rows])
    return np.mean([answer["label"] == row["label"] for answer, row in zip(answers, rows, strict=True)])


MAKERS = {maker.__name__: maker for maker in (classifier, embedder, reader, reranker, tagger, recogniser)}

if __name__ == "__main__":
    for name in sys.argv[2:] or MAKERS:
        folder = Path(sys.argv[1]) / name
        if not (folder / "figure.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            figure = MAKERS[name](folder)
            (folder / "figure.json").write_text(json.dumps(float(figure)))
