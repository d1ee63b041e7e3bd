from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="dialoflow",
    version="0.3.0",
    description="The DialoFlow dialogue model and its Flow score, as a Hugging Face Transformers plugin",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.14",
    py_modules=sorted(path.stem for path in HERE.glob("*_dialoflow.py")),
    packages=find_packages(include=["dialoflow", "dialoflow.*", "dialoflow_cli"]),
    package_data={
        "dialoflow": ["py.typed", "**/*.md", "**/*.json", "**/*.txt", "**/*.npz", "**/*.safetensors", "reports/web/*"]
    },
    entry_points={"console_scripts": ["dialoflow = dialoflow_cli.main:program"]},
    install_requires=[
        "transformers>=5.27.1,<6",
        "torch>=2.16,<3",
        "accelerate>=1.16,<2",
        "datasets>=5.2,<6",
        "evaluate>=0.4.6,<0.5",
        "huggingface_hub>=2.9,<3",
        "sacrebleu>=2.6,<3",
        "numpy>=2.6,<3",
        "scikit-learn>=1.10,<2",
        "scipy>=1.18,<2",
        "tabulate>=0.10",
        "filelock>=4.7",
        "openpyxl>=3.1.5",
        "py3langid>=0.4,<0.5",
        "python-dateutil>=4.0,<5",
        "regex>=2027.1",
        "xxhash>=4.1",
    ],
    extras_require={
        "plot": ["matplotlib>=3.11"],
        "reddit": ["duckdb>=2.0,<3", "markdown-it-py>=4.4"],
        "int8": ["onnx>=1.24,<2", "onnxruntime>=1.32,<2"],
        "lora": ["peft>=0.22"],
        "serve": ["transformers[serving]"],
        "meteor": ["pycocoevalcap>=1.2"],
        "paper": ["nltk>=3.9"],
    },
)
