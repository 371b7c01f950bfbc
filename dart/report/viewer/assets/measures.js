// The figures by which a run is judged: its success rate, its mean reward, or a component of that.

import { number, percent, points, signed } from "./format.js";

/**
 * `of` reads a point of a curve, and `ofEvaluation` an evaluation. Both give {y, low, high}.
 * A formatter's second argument is the least difference that it should show.
 */
const MEASURES = {
  success: {
    title: "Success",
    isRate: true,
    format: percent,
    formatChange: points,
    unit: ", in points",
    of: (point) => point,
    ofEvaluation: (one) => ({ y: one.success_rate, low: one.low, high: one.high }),
  },
  reward: {
    title: "Mean reward",
    format: number,
    formatChange: signed,
    unit: "",
    of: (point) => point.reward,
    ofEvaluation: (one) => ({ y: one.mean_reward, low: one.reward_low, high: one.reward_high }),
  },
};

/** `name` is "success", "reward" or "scores.NAME". */
export function measureNamed(name) {
  if (Object.hasOwn(MEASURES, name)) return MEASURES[name];
  const component = name.slice("scores.".length);
  const of = ({ scores }) => ({ y: Object.hasOwn(scores, component) ? scores[component] : null });
  return { ...MEASURES.reward, title: component, of, ofEvaluation: of };
}

/** A curve's points with the measure as `y`. Those that lack it are left out. */
export function measured(curve, measure, xName = "x") {
  const one = (point) => {
    const { y, low, high } = measure.of(point);
    return { x: point[xName], y, low, high, n: point.n };
  };
  return curve.map(one).filter(({ y }) => y !== null);
}

/** A training curve breaks where a resume changed how episodes are played or scored. */
export const byPeriod = (curve) => Object.values(Object.groupBy(curve, (point) => point.period));

export function interval({ low, high }, format) {
  return low === null || low === undefined || low === high ? "all alike" : `${format(low, high - low)} to ${format(high, high - low)}`;
}

export const value = ({ y, low, high }, measure) => measure.format(y, high - low);

/** The class of a paired difference: only one whose interval leaves out 0 is better or worse. */
export const direction = ({ low, high }) => (low > 0 ? "better" : high < 0 ? "worse" : "unclear");
