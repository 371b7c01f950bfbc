// A shop with three views, chosen by the address's fragment. Its state is the object `shop`.
const GOODS = ["apples", "bread", "cheese", "coffee", "eggs", "honey", "milk", "pasta", "rice", "salt", "soup", "tea"];
const DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

// Math.random is seeded, so each seed has a shelf of its own.
function draw(choices, count) {
  const left = [...choices];
  return Array.from({ length: count }, () => left.splice(Math.floor(Math.random() * left.length), 1)[0]);
}
const pick = (choices) => draw(choices, 1)[0];

window.shop = { shelf: draw(GOODS, 4), days: draw(DAYS, 3), cart: [], day: null, booked: null };

function button(label, onClick) {
  const element = document.createElement("button");
  element.textContent = label;
  element.addEventListener("click", () => {
    onClick();
    show();
  });
  return element;
}

function paragraph(text) {
  return Object.assign(document.createElement("p"), { textContent: text });
}

const VIEWS = {
  shelf: () => [
    ...shop.shelf.map((item) => button(item, () => shop.cart.includes(item) || shop.cart.push(item))),
    paragraph(`In the cart: ${shop.cart.join(", ") || "nothing"}`),
  ],
  cart: () => [
    paragraph("Click an item to take it out of the cart."),
    ...shop.cart.map((item) => button(item, () => {
      if (confirm(`Remove ${item}?`)) shop.cart = shop.cart.filter((other) => other !== item);
    })),
  ],
  delivery: () => [
    ...shop.days.map((day) => {
      const choice = button(day, () => (shop.day = day));
      choice.ariaChecked = String(shop.day === day);
      choice.style.fontWeight = shop.day === day ? "bold" : "";
      return choice;
    }),
    button("Book", () => (shop.booked = shop.day)),
    paragraph(shop.booked ? `Booked for ${shop.booked}.` : "No delivery is booked."),
  ],
};

function show() {
  const view = VIEWS[location.hash.slice(1)] ?? VIEWS.shelf;
  document.querySelector("main").replaceChildren(...view());
}
addEventListener("hashchange", show);
show();
