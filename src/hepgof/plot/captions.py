"""What each kind of figure shows, and how to read it, as plain text."""

TOYS = (
    "The {test} statistic of toys that were drawn from the fit and fitted again. The line marks "
    "the data (an arrow, if far off), and the p-value is the share of toys at or beyond them."
)
PVALUES = (
    "The p-value of each test, in total and in each channel. About one in twenty falls to the "
    "left of the dashed line by chance. An arrow is an upper bound: no toy was as bad."
)
STEP = (
    "How much a higher order improves the fit of toys that need no more than the one named. Data "
    "far to the right of them ask for the higher order."
)
COMPARISON = (
    "The difference in deviance between the two models, in toys from each. The data favour the "
    "model among whose toys they lie."
)
SCAN = (
    "The profile likelihood of {parameter}, with its 68% and 95% intervals shaded. Where there is "
    "a choice of function, the thick line is the lowest of the members' profiles."
)
CONTOUR = (
    "The confidence regions of {} and {}, with all other parameters and any choice of function "
    "profiled. A thin grey line is a bound, and a region that runs off the frame is open."
)
MEMBERS = (
    "The fit in {channel} with each member of the envelope. Below, the best background is "
    "subtracted: the spread of the curves is what the choice of function adds."
)
BIAS = (
    "The typical distance of the fitted signal from the injected one, in units of its error, for "
    "each true background. Points within the grey band pass."
)
COVERAGE = (
    "How often the 68% interval holds the injected signal, for each true background. Below the "
    "dashed line, the interval is too narrow."
)
BIAS_MATRIX = (
    "The bias in units of the error, for each true background and each function fitted to it. "
    "Bold numbers fail."
)
SPURIOUS = (
    "The signal that each function finds in a template of background alone, over the size that is "
    "allowed. A function passes if it stays within the grey band."
)
SIGNIFICANCE = (
    "The discovery statistic of toys without the signal, and of any with it. The p-value is the "
    "share of the former at or beyond the line."
)
LIMIT = (
    "CLs against {parameter}, with the bands expected from background alone. Values at which it "
    "is below the horizontal line are excluded."
)
LOCAL = (
    "The p-value of an excess at each point of the scan. It is local: only the global significance "
    "allows for the number of places that were searched."
)
LIMITS = (
    "The upper limit at each point of the scan, with the bands expected from background alone. "
    "An observed limit above the bands goes with an excess."
)
GRID = (
    "Each box is a pair of orders, with its deviance over the degrees of freedom. An arrow has the "
    "p-value of that step, and is bold if the step was taken."
)
ORDERS = (
    "The data with the fit of each order that comes near them. Below are the residuals of the "
    "order that is drawn as a solid line."
)
FIT = (
    "The data in {channel}, and the fit with its uncertainty. The residuals below are in standard "
    "deviations, and should scatter about 0 without a pattern."
)
STACK = "The data in {channel} over the fitted samples, with the uncertainty of their sum hatched. "
OF_RATIO = "Below is the ratio of the data to that sum."
OF_RESIDUALS = "The residuals below are in standard deviations, and should scatter about 0."
SUMMARY_BEFORE = (
    "The total of each channel at the nominal parameters, with the uncertainty from the "
    "constraints hatched. Points outside that band are what the fit has to absorb."
)
SUMMARY = (
    "The total of each channel after the fit, with its uncertainty hatched. A point far from 1 "
    "below is a region whose yield the fit could not match."
)
SUBTRACTED = (
    "The data in {channel} less the fitted background, with the fitted signal. The bands are the "
    "uncertainty of the background, the choice of function included."
)
WEIGHTED_SUM = (
    "All categories added, each weighted by its S/(S+B) near the peak, and below without the "
    "background. The weights serve only this picture: the fit treats each category on its own."
)
CORRELATIONS = (
    "The correlations of the fitted parameters, without those of single bins or of a background's "
    "function. The data cannot tell apart two parameters with a number near 1 or -1."
)
FACTOR = "The fitted ratio of the data-driven background in {channel} to that in its fail region."
RESIDUALS = (
    "The residuals in {channel}, in standard deviations: red where the data exceed the fit. "
    "Patches of one colour point to a misfit."
)
CUMULATIVES = (
    "The running sums of the data and of the fit in {channel}, with their difference below. "
    "A wide swing shows a shift or a tilt that single bins hide."
)
NUISANCES = (
    "The nuisances that the fit pulls or constrains most, in units of their constraints; those of "
    "single bins only if pulled far. A bar shorter than the dark band means that the data "
    "constrain that nuisance."
)
RANKING = (
    "The nuisances that move {parameter} most. On the left are their pulls, or the values of free "
    "ones. On the right are the shifts when one is held an error above or below its fitted "
    "value: filled for the error after the fit, open for that before."
)
BREAKDOWN = (
    "The parts of the 68% interval of {parameter}. Statistical, choice and systematic add in "
    "quadrature to the total. A group's part is what freezing it alone removes."
)
