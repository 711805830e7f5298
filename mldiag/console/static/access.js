// A redirect keeps the fragment of the address that led to it, so the view survives signing in.
const signIn = document.getElementById("sign-in");
if (signIn) signIn.action += location.hash;

// Going back must not bounce forward again.
if (performance.getEntriesByType("navigation")[0]?.type !== "back_forward") document.getElementById("viewer-redirect")?.submit();
