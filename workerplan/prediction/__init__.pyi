from .predicting import compare as compare
from .predicting import predict as predict
from .predicting import timeline as timeline
from .prediction import Prediction as Prediction
from .prediction import Predictions as Predictions
