import socket
import subprocess
import sys
import time

import openai
from authors_pickle import save_pickle
from stand_in_hub import serve_hub
from support import DIALOGUES, ROOT, WITHOUT_THE_PACKAGE, as_messages, environment, run_python
from transformers import AutoModel, AutoTokenizer

from dialoflow import generate_replies
from dialoflow_cli.main import COMMANDS

PUSH = """
import sys, transformers, dialoflow
from dialoflow_cli.main import main
checkpoint, pickle = sys.argv[1:]
model = transformers.AutoModel.from_pretrained(checkpoint)
tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
model.push_to_hub("org/dialoflow-tiny")
tokenizer.push_to_hub("org/dialoflow-tiny")
args = dialoflow.DialoFlowTrainingArguments("trained", max_steps=2, save_steps=1, push_to_hub=True,
                                            hub_model_id="org/trained")
rows = [{"messages": ["a", "b"]}]
trainer = dialoflow.DialoFlowTrainer(model=model, args=args, train_dataset=rows, processing_class=tokenizer)
trainer.train()
trainer.push_to_hub()
assert main(["convert", pickle, "converted", "--push-to-hub", "org/converted"]) == 0
"""
PULL = f"""{WITHOUT_THE_PACKAGE}
from transformers import pipeline
for name in ("dialoflow-tiny", "trained", "converted"):
    chat = pipeline("text-generation", model="org/" + name, trust_remote_code=True, device="cpu")
    reply = chat([dict(role="user", content="Hello")], do_sample=False, max_new_tokens=5)[0]["generated_text"][-1]
    print(ascii(reply["content"].strip()))
"""


def test_what_is_pushed_loads_without_the_package(checkpoint, original, tmp_path):
    save_pickle(original[0], tmp_path / "model.bin", 2, original[1])
    with serve_hub() as hub:
        variables = {
            "HF_ENDPOINT": hub.url,
            "HF_TOKEN": "stand-in",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_OFFLINE": "0",
        }
        run_python("-c", PUSH, checkpoint, "model.bin", cwd=tmp_path, **variables)
        printed = run_python("-c", PULL, cwd=tmp_path, **variables)
    assert all(
        b"DialoFlow dialogue model" in files["README.md"] for name, files in hub.repos.items() if "tiny" not in name
    )
    for line, folder in zip(
        printed.splitlines(), (checkpoint, tmp_path / "trained", tmp_path / "converted"), strict=True
    ):
        loaded = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        assert line == ascii(generate_replies(*loaded, [["Hello"]], do_sample=False, max_new_tokens=5)[0])


def test_an_openai_client_talks_to_transformers_serve(model, tokenizer, checkpoint, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = ["serve", checkpoint, "--trust-remote-code", "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    variables = environment(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path))
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
    with subprocess.Popen([sys.executable, "-m", "transformers.cli.transformers", *words], env=variables) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if server.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            messages = [{"role": "system", "content": "Be brief."}, *as_messages(DIALOGUES[2])]
            stream = client.chat.completions.create(
                model=checkpoint, messages=messages, temperature=0, max_tokens=8, stream=True
            )
            reply = "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
        finally:
            server.kill()
    assert reply.strip() == generate_replies(model, tokenizer, [messages], do_sample=False, max_new_tokens=8)[0]


def test_help_and_usage_errors_import_no_library():
    script = f"""
import sys
from dialoflow_cli.main import main
for words in [["--help"], ["score"], ["train"], *([name, "--help"] for name in {COMMANDS})]:
    try:
        main(words)
    except SystemExit:
        pass
print(sorted({{"torch", "transformers", "dialoflow"}} & set(sys.modules)))
"""
    assert run_python("-c", script, cwd=ROOT).splitlines()[-1] == "[]"
