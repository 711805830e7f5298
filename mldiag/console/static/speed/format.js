// Times and shares as the server writes them on the same page.
export const formatSeconds = (seconds) =>
  seconds >= 99.95 ? `${Math.round(seconds).toLocaleString("en-US")} s`
    : seconds >= 0.9995 ? `${+seconds.toPrecision(3)} s` : `${seconds < 1e-6 ? 0 : +(seconds * 1000).toPrecision(3)} ms`;

export const formatShare = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);
