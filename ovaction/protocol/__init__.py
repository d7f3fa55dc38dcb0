"""What the parent asks of a worker, and what it hears back."""

from ovaction.protocol.checking import Check, Checked, RecordData
from ovaction.protocol.drift import ComparedModels, CompareModels
from ovaction.protocol.explaining import Explain, Explained
from ovaction.protocol.messages import Clock, Entering, Idle, Needs
from ovaction.protocol.reference import MadeData, MakeData
from ovaction.protocol.setup import ListData, Listed, Probe, Probed
from ovaction.protocol.timing import Timed, TimingJob

Job = Probe | Check | ListData | Explain | RecordData | MakeData | CompareModels | TimingJob
Answer = Probed | Checked | Listed | Explained | MadeData | ComparedModels | Timed
WorkerMessage = Entering | Clock | Needs | Idle | Answer
