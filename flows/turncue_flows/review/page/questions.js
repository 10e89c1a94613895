// What is asked about each kind of case, and the key for each verdict.

const EITHER = [
  { verdict: "not_addressed", key: "O", name: "Other talk", meaning: "Not to the agent, or its echo" },
  { verdict: "noise", key: "N", name: "Noise", meaning: "The blue part is not speech" },
  { verdict: "unsure", key: "U", name: "Unsure", meaning: "Leave the label as it is" },
];

export const QUESTIONS = {
  pause: {
    title: "Had the caller finished?",
    hint: "Judge the pause that starts at the orange line.",
    answers: [
      { verdict: "end", key: "E", name: "End of the turn", meaning: "The agent should answer" },
      { verdict: "hold", key: "H", name: "Hold", meaning: "There was more to come, so it should wait" },
      ...EITHER,
    ],
  },
  overlap: {
    title: "Should the agent have stopped?",
    hint: "Judge the blue speech, which began while the agent was talking.",
    answers: [
      { verdict: "interrupt", key: "I", name: "Interruption", meaning: "The caller wants the floor" },
      { verdict: "backchannel", key: "B", name: "Backchannel", meaning: "Only “mm-hm”, so it should talk on" },
      ...EITHER,
    ],
  },
};

export function nameOf(kind, verdict) {
  return QUESTIONS[kind].answers.find(answer => answer.verdict === verdict).name;
}
