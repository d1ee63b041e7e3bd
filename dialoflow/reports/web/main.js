import { address } from "./address.js";
import { conversationBrowser } from "./browser.js";
import { byId } from "./dom.js";
import { startMarks } from "./marks.js";
import { showOverview } from "./overview.js";
import { report, withTranscripts } from "./report.js";

let showConversations, currentPage;

function route() {
  const settings = address();
  const name = settings.get("view") === "conversations" ? "conversations" : "overview";
  for (const page of ["overview", "conversations"]) {
    byId(page).hidden = page !== name;
    byId(`to-${page}`).ariaCurrent = page === name ? "page" : null;
  }
  if (name === "overview") showOverview(settings);
  else withTranscripts(() => (showConversations ??= conversationBrowser())(settings));
  if (currentPage && currentPage !== name) {
    byId(name).focus();
    scrollTo(0, 0);
  }
  currentPage = name;
}

document.title = `${report.headline} · DialoFlow`;
startMarks();
addEventListener("hashchange", route);
route();
