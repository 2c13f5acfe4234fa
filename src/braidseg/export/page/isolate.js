// A service worker. It adds the headers that threads need, for hosts that set none.
// The host's other pages must not get them, since they would stop loading from elsewhere.
const OURS = /^(|index\.html|worker\.js|runtime-\w+\.js)$/;

self.addEventListener("install", () => self.skipWaiting());

self.addEventListener("fetch", (event) => {
  const name = event.request.url.split("?")[0].split("#")[0].replace(self.registration.scope, "");
  if (OURS.test(name)) event.respondWith(fetch(event.request).then(isolated));
});

function isolated(response) {
  if (response.status !== 200) return response;
  const headers = new Headers(response.headers);
  headers.set("Cross-Origin-Opener-Policy", "same-origin");
  headers.set("Cross-Origin-Embedder-Policy", "require-corp");
  return new Response(response.body, { headers });
}
