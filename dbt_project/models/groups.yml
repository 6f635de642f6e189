groups:
  - name: platform
    owner: {name: Data platform, email: platform@shop.example}
  - name: sales
    owner: {name: Sales analytics, email: sales@shop.example}
  - name: finance
    owner: {name: Finance, email: finance@shop.example}
  - name: marketing
    owner: {name: Marketing, email: marketing@shop.example}
